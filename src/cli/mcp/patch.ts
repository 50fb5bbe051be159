import { isUtf8 } from "node:buffer";
import { join } from "node:path";
import { CorralError, hasCode } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import type { Outcome } from "../../contract/mcp.ts";
import { KIB } from "../../contract/units.ts";
import { linkLeaves } from "../../sdk/node/extract.ts";
import { Baseline, type Change, GUEST_PROJECT } from "./baseline.ts";
import { IgnoreRules } from "./ignore-rules.ts";
import { parsePatch } from "./patch-parser.ts";
import { lstatIfThere, type Project, type Skipped, touchesGit } from "./project.ts";
import { findRepository } from "./repository.ts";
import { firstFew, MAX_FILES, type Transfer } from "./transfer.ts";

const PATCH_FOLDER = ".corral";
const INLINE_BYTES = 32 * KIB;
const MAX_DEPTH = 64;
const MAX_NAME_BYTES = 255;
/** In all the paths that a guest lists, ignored ones too. Matching each against the rules takes memory. */
const MAX_PATH_PARTS = 1_000_000;

function tooManyChanges(): CorralError {
  const advice = `Remove what was generated in ${GUEST_PROJECT}, or list it in a .gitignore there.`;
  return new CorralError("body_too_large", `A patch may change at most ${MAX_FILES} files. ${advice}`);
}

function isPlainPath(path: string): boolean {
  const names = path.split("/");
  const isPlain = (name: string) => !/^\.{0,2}$|[\\\uFFFD]/.test(name) && Buffer.byteLength(name) <= MAX_NAME_BYTES;
  return path.length <= LIMITS.pathBytes && names.length <= MAX_DEPTH && names.every(isPlain);
}

/** Why the patch would not apply with this new file in it. */
async function obstacleTo(project: Project, path: string, deleted: Set<string>): Promise<string | undefined> {
  const names = path.split("/");
  for (let depth = 1; depth <= names.length; depth++) {
    const part = names.slice(0, depth).join("/");
    const stats = deleted.has(part) ? undefined : await lstatIfThere(join(project.root, part));
    if (!stats) break;
    if (!stats.isDirectory()) return `the project already has ${part}, which the sandbox was not given`;
  }
  return undefined;
}

/** The guest's list is only a claim, and it has seen neither all of the ignore rules nor all of the project. */
async function admit({ project, signal }: Transfer, rules: IgnoreRules, changes: Change[]) {
  const deleted = new Set(changes.filter(({ kind }) => kind === "D").map(({ path }) => path));
  const [admitted, skipped] = [[] as Change[], [] as Skipped[]];
  let pathParts = 0;
  for (const { kind, path } of changes) {
    signal.throwIfAborted();
    pathParts += path.split("/").length;
    if (pathParts > MAX_PATH_PARTS) throw tooManyChanges();
    let reason: string | undefined;
    if (path.endsWith("/")) reason = "it is a git repository of its own";
    else if (!/^[AMD]$/.test(kind) || !isPlainPath(path) || project.isOffLimits(path)) reason = "its name is not safe";
    else if (await rules.ignores(path, false)) continue;
    else if (kind === "A") reason = await obstacleTo(project, path, deleted);
    if (reason) skipped.push({ path: path.slice(0, LIMITS.pathBytes), reason });
    else admitted.push({ kind, path });
    if (admitted.length > MAX_FILES) throw tooManyChanges();
  }
  return { admitted, skipped };
}

/** In a folder that ignores itself, so that it shows in neither `git status` nor the next upload. */
async function savePatch(project: Project, sandboxId: string, patch: Buffer): Promise<string> {
  await project.save(`${PATCH_FOLDER}/.gitignore`, [Buffer.from("*\n")]).catch((error: unknown) => {
    if (!hasCode(error, "already_exists")) throw error;
  });
  const path = `${PATCH_FOLDER}/${sandboxId}.patch`;
  await project.save(path, [patch], { overwrite: true });
  return path;
}

export async function makePatch(transfer: Transfer): Promise<Outcome> {
  const { project, sandbox, signal } = transfer;
  const repository = await findRepository(project.root);
  // `git apply` counts paths from the top of the repository, and silently skips those that are not under it.
  const { prefix } = repository;
  const baseline = new Baseline(sandbox, signal);
  const { admitted, skipped } = await admit(transfer, new IgnoreRules(repository), await baseline.changes());
  const pieces = admitted.length > 0 ? parsePatch(await baseline.diff(admitted, prefix)) : [];

  const kept = new Map(admitted.map((change) => [prefix + change.path, change]));
  for (const { path, linkTarget } of pieces) {
    const change = kept.get(path);
    if (!change || linkTarget === undefined) continue;
    if (linkTarget !== "" && !linkLeaves(change.path, linkTarget) && !touchesGit(linkTarget)) continue;
    skipped.push({ path: change.path, reason: "it links out of the project" });
    kept.delete(path);
  }
  const patch = Buffer.concat(pieces.filter(({ path }) => kept.has(path)).map(({ bytes }) => bytes));
  const changed = firstFew([...kept.values()].map(({ kind, path }) => `${kind} ${path}`));
  const summary = { project: project.root, changed, skipped: firstFew(skipped), size_bytes: patch.length };
  const answer = (data: object) => ({ data: { ...summary, ...data }, charged_cents: baseline.chargedCents });
  if (patch.length === 0) return answer({ patch: "", saved_to: null, message: "There is no change to bring back." });

  const saved_to = await savePatch(project, sandbox.id, patch);
  return answer({
    patch: patch.length <= INLINE_BYTES && isUtf8(patch) ? patch.toString() : null,
    saved_to,
    message: `Nothing is applied yet. Review it, then run in the project: git apply ${saved_to}`,
  });
}

import { readdir, readlink } from "node:fs/promises";
import { join, posix } from "node:path";
import { CorralError } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import { linkLeaves } from "../../sdk/node/extract.ts";
import { Baseline, GUEST_PROJECT } from "./baseline.ts";
import { IgnoreRules } from "./ignore-rules.ts";
import { lstatIfThere, type Project, type Skipped } from "./project.ts";
import { findRepository } from "./repository.ts";
import { firstFew, Tally, type Transfer } from "./transfer.ts";

/** The files and links under `scope` that may be uploaded. No link is followed. */
export async function selectFiles(project: Project, scope: string, signal?: AbortSignal) {
  const rules = new IgnoreRules(await findRepository(project.root));
  const selection = { names: [] as string[], ignored: [] as string[], skipped: [] as Skipped[], tally: new Tally() };

  async function visit(name: string): Promise<unknown> {
    signal?.throwIfAborted();
    if (project.isOffLimits(name)) return undefined;
    const path = join(project.root, name);
    const stats = await lstatIfThere(path);
    const skip = (reason: string) => selection.skipped.push({ path: name, reason });
    if (!stats) return skip("it has vanished, or its name is not UTF-8");
    if (name && (await rules.ignores(name, stats.isDirectory()))) return selection.ignored.push(name);
    if (stats.isDirectory()) {
      for (const child of (await readdir(path)).sort()) await visit(posix.join(name, child));
      return undefined;
    }
    if (!stats.isFile() && !stats.isSymbolicLink()) return skip("it is not a file, a folder or a link");
    if (stats.isSymbolicLink() && linkLeaves(name, await readlink(path))) return skip("it links out of the project");
    selection.tally.add(1, stats.size);
    return selection.names.push(name);
  }

  await visit(scope);
  return selection;
}

async function* pack(root: string, names: string[]): AsyncGenerator<Uint8Array> {
  const { Pack } = await import("tar");
  const archive = new Pack({ cwd: root, strict: true, preservePaths: true, noDirRecurse: true });
  for (const name of names) archive.add(name);
  yield* archive.end();
}

export async function upload({ project, sandbox, signal }: Transfer, path: string): Promise<Outcome> {
  const scope = project.nameOf(path);
  if (!(await lstatIfThere(await project.reach(path)))) {
    throw new CorralError(
      "file_not_found",
      `The project ${project.root} has no ${JSON.stringify(path)}. Check the path.`,
    );
  }
  const { names, ignored, skipped, tally } = await selectFiles(project, scope, signal);
  if (names.length === 0 && ignored.includes(scope)) {
    const message = `Git ignores ${JSON.stringify(path)}, and ignored files are never uploaded. Make it in the sandbox.`;
    throw new CorralError("forbidden", message);
  }
  await sandbox.files.writeArchive(GUEST_PROJECT, pack(project.root, names), { signal });
  const baseline = new Baseline(sandbox, signal);
  await baseline.record(scope, names);
  const data = {
    project: project.root,
    cwd: GUEST_PROJECT,
    files: tally.files,
    size_bytes: tally.sizeBytes,
    ignored: firstFew(ignored),
    skipped: firstFew(skipped),
  };
  return { data, charged_cents: baseline.chargedCents };
}

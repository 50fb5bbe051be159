/** Restores a whole installation into an empty home. No server is running there, and none is started. */
import {
  chownSync,
  closeSync,
  createReadStream,
  existsSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";
import { Store, tryLock } from "../../store/store.ts";
import { type Move, moveBetween, moveIntoHome, movePaths, recordsIn } from "../../worker/backup/paths.ts";
import { LAYER_MANIFEST } from "../../worker/layers/stack.ts";
import { DRAFT, removeTree } from "../../worker/space/drafts.ts";
import { within } from "../../worker/space/references.ts";
import { SharedAssets } from "../../worker/space/shared-assets.ts";
import { runTool, syncFileSystem } from "../../worker/state/tools.ts";
import { loadConfig } from "../config.ts";
import type { Config } from "../config-schema.ts";
import { makeHome } from "../elevate.ts";
import { renewSalt } from "../home-files.ts";
import { DATABASE_FILE, LOCK_FILE, VAULT_KEY_FILE } from "../home-names.ts";
import { rootlessUid } from "../rootless.ts";
import { withAssetsOf } from "../setup/own-assets.ts";
import { readBackup } from "./archive.ts";
import { type Placement, placeAsset } from "./assets.ts";
import { HOME_FILES, HOME_PART, isRootless, type Manifest, partOfAsset } from "./format.ts";
import { type Outcomes, settle } from "./settle.ts";

const DRAFT_FOLDER = "restoring";

export type Checked = Pick<Manifest, "created_at" | "corral_version">;
export type Restored = Checked & { home: string; sandboxes: Outcomes };

function contentOf(file: string): AsyncIterable<Uint8Array> {
  try {
    if (!statSync(file).isFile()) throw new Error("it is not a regular file");
    closeSync(openSync(file, "r"));
    return createReadStream(file, { highWaterMark: MIB });
  } catch (cause) {
    throw new CorralError("file_error", `Cannot read ${file}: ${messageOf(cause)}.`, { cause });
  }
}

export async function checkBackup(file: string): Promise<Checked> {
  const { created_at, corral_version } = await readBackup(contentOf(file));
  return { created_at, corral_version };
}

function requireEmpty(home: string): void {
  const [other] = readdirSync(home).filter((name) => ![LOCK_FILE, DRAFT_FOLDER, "lost+found"].includes(name));
  if (other === undefined) return;
  const message = `${home} is not empty: it has ${other}. A restore replaces nothing, so set CORRAL_HOME to a new folder.`;
  throw new CorralError("already_exists", message);
}

/** The key goes where the restored settings will look for it, and replaces no other. */
function placeVaultKey(dir: string, { vault_key_path: path }: Config, home: string, oldHome: string): void {
  if (path === undefined || path === join(home, VAULT_KEY_FILE)) return;
  if (oldHome !== home && path.startsWith(join(oldHome, "/"))) {
    const message = `vault_key_path is ${path}, in the original's home, which may be deleted. Set CORRAL_VAULT_KEY_PATH to a new file, now and for the server.`;
    throw new CorralError("invalid_config", message);
  }
  const key = readFileSync(join(dir, VAULT_KEY_FILE));
  if (!existsSync(path)) {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(path, key, { mode: 0o600, flag: "wx", flush: true });
  } else if (!readFileSync(path).equals(key)) {
    const message = `vault_key_path is ${path}, which holds another key than the backup's. Set CORRAL_VAULT_KEY_PATH to a new file, now and for the server.`;
    throw new CorralError("invalid_config", message);
  }
  rmSync(join(dir, VAULT_KEY_FILE));
}

async function installAssets(file: string, assetsDir: string, placements: Placement[], move: Move): Promise<void> {
  const missing = placements.filter(({ isThere }) => !isThere);
  if (missing.length === 0) return;
  const drafts = missing.map((placement) => ({ ...placement, draft: mkdtempSync(join(assetsDir, DRAFT)) }));
  try {
    await readBackup(contentOf(file), new Map(drafts.map(({ name, draft }) => [partOfAsset(name), draft])));
    for (const { draft } of drafts) movePaths(join(draft, LAYER_MANIFEST), move);
    await syncFileSystem(assetsDir);
    for (const { draft, newName } of drafts) renameSync(draft, join(assetsDir, newName));
  } finally {
    for (const { draft } of drafts) await removeTree(draft);
  }
}

/** A volume's room is taken at once, so that no write to it can later find the host's disk full. */
async function reserveVolumes(dir: string): Promise<void> {
  const disks = within(join(dir, "volumes")).flatMap(within);
  for (const disk of disks.filter((path) => path.endsWith(".img"))) {
    await runTool("fallocate", [`--length=${statSync(disk).size}`, disk]).catch((cause: unknown) => {
      throw new CorralError(
        "disk_full",
        `There is no room for the volumes (${messageOf(cause)}). Nothing was restored.`,
      );
    });
  }
}

async function prepare(file: string, manifest: Manifest, home: string, takesOver: boolean): Promise<Outcomes> {
  const dir = join(home, DRAFT_FOLDER);
  await readBackup(contentOf(file), new Map([[HOME_PART, dir]]));
  const config = loadConfig({ home: dir });
  const uid = rootlessUid();
  const assetsDir = (uid === undefined ? config : withAssetsOf(config, uid)).assets_dir;
  const placements = manifest.assets.map((asset) => placeAsset(assetsDir, asset));
  const move = moveBetween([
    [manifest.home, home],
    [manifest.assets_dir, assetsDir],
    ...placements.map(({ name, newName }): [string, string] => [
      join(manifest.assets_dir, name),
      join(assetsDir, newName),
    ]),
  ]);
  for (const record of recordsIn(dir)) movePaths(record, moveIntoHome(move, dir, home));
  await reserveVolumes(dir);
  if (!takesOver) renewSalt(dir);

  const store = await Store.open(join(dir, DATABASE_FILE));
  const times = { backedUpAtMs: Date.parse(manifest.created_at), nowMs: Date.now() };
  const settling = store.transact((tx) => settle(tx, { dir, takesOver, placements, ...times }));
  const outcomes = await settling.finally(() => store.close());

  // What lies outside the home comes last, so that a refusal leaves none of it.
  placeVaultKey(dir, config, home, manifest.home);
  mkdirSync(assetsDir, { recursive: true });
  new SharedAssets({ home, assetsDir }).register(
    placements.map(({ newName }) => newName),
    false,
  );
  await installAssets(file, assetsDir, placements, move);
  return outcomes;
}

export async function restore(config: Config, file: string, { takesOver = false } = {}): Promise<Restored> {
  const { home } = config;
  makeHome(config);
  requireEmpty(home);
  using lock = tryLock(join(home, LOCK_FILE));
  if (!lock) throw new CorralError("already_exists", `A server or another restore is using ${home}. Choose another.`);
  requireEmpty(home);
  // All of it is checked before tar, which runs as root, is given any of it.
  const manifest = await readBackup(contentOf(file));
  if (manifest.is_rootless !== isRootless()) {
    const kind = manifest.is_rootless ? "without root" : "that runs as root";
    throw new CorralError("unsupported", `The backup is of a server ${kind}, and only such a one can use its disks.`);
  }
  const dir = join(home, DRAFT_FOLDER);
  await removeTree(dir);
  mkdirSync(dir, { mode: 0o700 });
  try {
    const sandboxes = await prepare(file, manifest, home, takesOver);
    const { uid, gid } = statSync(home);
    // The home's owner may have come through sudo, and its clients read these.
    for (const name of [...HOME_FILES, VAULT_KEY_FILE])
      if (existsSync(join(dir, name))) chownSync(join(dir, name), uid, gid);
    await syncFileSystem(dir);
    for (const name of readdirSync(dir)) renameSync(join(dir, name), join(home, name));
    return { home, created_at: manifest.created_at, corral_version: manifest.corral_version, sandboxes };
  } finally {
    await removeTree(dir);
  }
}

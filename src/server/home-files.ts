/** The files through which clients on this machine find the server and its keys, and the vault's key. */

import { randomBytes } from "node:crypto";
import { chownSync, existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { type Db, DEFAULT_KEY_POLICY, ensureKey, newSecret, OWNER_POLICY } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { CREDENTIALS_FILE, type CredentialsFile, SERVER_FILE, type ServerFile } from "../contract/local.ts";
import { VAULT_KEY_BYTES, Vault } from "../secrets/vault.ts";

/** It belongs to the home's owner, who may have started the server through sudo. */
function writePrivately(home: string, name: string, content: object): void {
  const draft = join(home, `${name}.new`);
  rmSync(draft, { force: true });
  writeFileSync(draft, `${JSON.stringify(content, null, 2)}\n`, { mode: 0o600, flag: "wx", flush: true });
  const { uid, gid } = statSync(home);
  if (process.geteuid?.() === 0) chownSync(draft, uid, gid);
  renameSync(draft, join(home, name));
}

const readJson = <Content>(path: string): Content => JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));

function readCredentials(path: string): CredentialsFile {
  try {
    const credentials = readJson<CredentialsFile>(path);
    if ([credentials.owner, credentials.default].every((key) => /^corral_[0-9a-f]{40}$/.test(key))) return credentials;
  } catch {
    // Reported below.
  }
  throw new CorralError("invalid_config", `${path} is damaged. Delete it, and the server makes both keys anew.`);
}

/** Makes the two first keys. The file comes first, so that a crash cannot leave a key that nobody knows. */
export async function ensureFirstKeys(home: string, db: Db): Promise<void> {
  const path = join(home, CREDENTIALS_FILE);
  if (!existsSync(path)) {
    writePrivately(home, CREDENTIALS_FILE, { format: 1, owner: newSecret(), default: newSecret() });
  }
  const secrets = readCredentials(path);
  await ensureKey(db, { name: "owner", secret: secrets.owner, isOwner: true, policy: OWNER_POLICY });
  await ensureKey(db, { name: "default", secret: secrets.default, isOwner: false, policy: DEFAULT_KEY_POLICY });
}

export function keepRotatedKey(home: string, name: string, secret: string): void {
  if (name !== "owner" && name !== "default") return;
  writePrivately(home, CREDENTIALS_FILE, { ...readCredentials(join(home, CREDENTIALS_FILE)), [name]: secret });
}

/** Makes the key if there is none. A backup of the database is useless for secrets without it. */
export function openVault(path: string): Vault {
  try {
    if (!existsSync(path)) {
      const key = randomBytes(VAULT_KEY_BYTES).toString("hex");
      writePrivately(dirname(path), basename(path), { format: 1, key });
    }
    const key = Buffer.from(readJson<{ key: string }>(path).key, "hex");
    if (key.length === VAULT_KEY_BYTES) return new Vault(key);
  } catch {
    // Reported below. A parser's message would quote the key.
  }
  const message = `${path} is damaged or cannot be made. Restore it; or delete it, and then set every secret again.`;
  throw new CorralError("invalid_config", message);
}

export const IDENTITY_FILE = "identity.json";

/** Tells a restored copy, which has the same vault key, from its original at hosted providers. An original has none. */
export function readSalt(home: string): string {
  const path = join(home, IDENTITY_FILE);
  try {
    const { format, salt } = existsSync(path) ? readJson<{ format: 1; salt: string }>(path) : { format: 1, salt: "" };
    if (format === 1 && typeof salt === "string") return salt;
  } catch {
    // Reported below.
  }
  const message = `${path} is damaged. Restore it: without it, this copy would end its original's hosted sandboxes.`;
  throw new CorralError("invalid_config", message);
}

export function renewSalt(home: string): void {
  writePrivately(home, IDENTITY_FILE, { format: 1, salt: randomBytes(16).toString("hex") });
}

export function announce(home: string, server: ServerFile): Disposable {
  writePrivately(home, SERVER_FILE, server);
  return { [Symbol.dispose]: () => rmSync(join(home, SERVER_FILE), { force: true }) };
}

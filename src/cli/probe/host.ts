/** Finds what is worth protecting on this machine. It only reads. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { type Entry, observeFiles, orNull } from "./observe.ts";

const CREDENTIAL_FILES = [
  ".aws/credentials",
  ".azure/msal_token_cache.json",
  ".cargo/credentials.toml",
  ".config/gcloud/application_default_credentials.json",
  ".config/gcloud/credentials.db",
  ".config/gh/hosts.yml",
  ".docker/config.json",
  ".env",
  ".git-credentials",
  ".kube/config",
  ".netrc",
  ".npmrc",
  ".pgpass",
  ".pypirc",
  ".terraform.d/credentials.tfrc.json",
  ".vault-token",
  "_netrc",
  "AppData/Roaming/gcloud/application_default_credentials.json",
  "AppData/Roaming/GitHub CLI/hosts.yml",
];
const PRIVATE_KEY = /^(-----BEGIN [A-Z ]*PRIVATE KEY-----|PuTTY-User-Key-File-)/m;
const MAX_KEY_BYTES = 64 * 1024;
const WINDOWS_PIPES = "\\\\.\\pipe\\";

export interface SecretFile {
  /** From the home folder, with forward slashes. */
  path: string;
  /** Never leaves this process. */
  digest: string;
}

export interface HostFiles {
  home: string;
  entries: Entry[] | null;
  entryCount: number;
  sshKeys: SecretFile[];
  credentials: SecretFile[];
  hasAgent: boolean;
  agentSocket: string | undefined;
}

const namesIn = (folder: string): string[] => orNull(() => readdirSync(folder).sort()) ?? [];

/** A key can have any name, and a file named like one may be something else. */
function isPrivateKey(path: string): boolean {
  const stats = statSync(path);
  return stats.isFile() && stats.size <= MAX_KEY_BYTES && PRIVATE_KEY.test(readFileSync(path, "latin1"));
}

export function surveyHost(home: string): HostFiles {
  const keyPaths = namesIn(join(home, ".ssh"))
    .map((name) => `.ssh/${name}`)
    .filter((path) => orNull(() => isPrivateKey(join(home, path))));
  const paths = [...keyPaths, ...CREDENTIAL_FILES];
  const files = paths.map((path) => join(home, path));
  const { entries, digests, hasSocket } = observeFiles({ folder: home, files, sockets: [] });
  const readable = paths.flatMap((path, index) => (digests[index] ? [{ path, digest: digests[index] }] : []));
  return {
    home,
    entries,
    entryCount: namesIn(home).length,
    sshKeys: readable.filter(({ path }) => keyPaths.includes(path)),
    credentials: readable.filter(({ path }) => !keyPaths.includes(path)),
    hasAgent: process.platform === "win32" ? namesIn(WINDOWS_PIPES).includes("openssh-ssh-agent") : hasSocket,
    agentSocket: hasSocket ? process.env.SSH_AUTH_SOCK : undefined,
  };
}

/** Compares what the two sides found, and gives each check its verdict. */
import type { GuestFindings } from "./guest.ts";
import type { HostFiles, SecretFile } from "./host.ts";
import type { FileFindings, ProcessFindings, Reach, Target } from "./observe.ts";
import { targetName } from "./targets.ts";

/** `absent`: neither side has it, so the row shows nothing about the sandbox. */
export type Verdict = "isolated" | "exposed" | "absent";

export interface Cell {
  text: string;
  names?: string[];
  placeholders?: string[];
}

export interface Row {
  check: string;
  host: Cell;
  sandbox: Cell;
  verdict: Verdict;
}

const KEY_WORD = /(^|_)((API|ACCESS|PRIVATE|SECRET)?KEYS?|AUTH|AUTHORIZATION|CREDENTIALS?|CREDS|PASS|PAT)(_|\d|$)/;
const KEY_ENDING = /(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|_PWD)(_|\d|$)/;
/** These say where a key is, and are not one. */
const LOCATION = /_(FILE|PATH|DIR|SOCK|HOST|PORT)$/;

export function isKeyLike(name: string): boolean {
  const words = name.replace(/(?<=[a-z])(?=[A-Z])|[.-]/g, "_").toUpperCase();
  return (KEY_WORD.test(words) || KEY_ENDING.test(words)) && !LOCATION.test(words);
}

const count = (n: number, one: string, many = `${one}s`) => `${n} ${n === 1 ? one : many}`;
const listed = (names: string[], noun: string, otherwise: string): Cell => ({
  text: names.length > 0 ? count(names.length, noun) : otherwise,
  names,
});

function verdictFor(onHost: boolean, inSandbox: boolean): Verdict {
  if (inSandbox) return "exposed";
  return onHost ? "isolated" : "absent";
}

function homeRow({ home, entries, entryCount }: HostFiles, guest: FileFindings): Row {
  const stamps = new Map(entries?.map(({ name, stamp }) => [name, stamp]));
  const visible = guest.entries?.some(({ name, stamp }) => stamps.get(name) === stamp) ?? false;
  const hidden = guest.entries ? "a different folder" : "not there";
  return {
    check: "Home folder",
    host: { text: `${home}, ${entries ? count(entryCount, "entry", "entries") : "not readable"}` },
    sandbox: { text: visible ? "sees your files" : hidden },
    verdict: verdictFor(entries !== null, visible),
  };
}

function filesRow(check: string, noun: string, files: SecretFile[], guest: FileFindings): Row {
  const visible = files.filter(({ digest }) => guest.digests.includes(digest));
  const names = (some: SecretFile[]) => some.map(({ path }) => `~/${path}`);
  return {
    check,
    host: listed(names(files), noun, "none"),
    sandbox: listed(names(visible), noun, "none of yours"),
    verdict: verdictFor(files.length > 0, visible.length > 0),
  };
}

function agentRow(onHost: boolean, inSandbox: boolean): Row {
  const cell = (found: boolean) => ({ text: found ? "socket found" : "no socket" });
  return { check: "SSH agent", host: cell(onHost), sandbox: cell(inSandbox), verdict: verdictFor(onHost, inSandbox) };
}

function variablesCell({ variables }: ProcessFindings): Cell {
  const keys = variables.filter((each) => !each.isPlaceholder && (each.hasPassword || isKeyLike(each.name)));
  const names = (some: typeof variables) => some.map(({ name }) => name).sort();
  const placeholders = names(variables.filter(({ isPlaceholder }) => isPlaceholder));
  return { ...listed(names(keys), "variable", "none"), placeholders };
}

function variablesRow(here: ProcessFindings, there: ProcessFindings): Row {
  const [host, sandbox] = [variablesCell(here), variablesCell(there)];
  const verdict = verdictFor(Boolean(host.names?.length), Boolean(sandbox.names?.length));
  return { check: "Key-like variables", host, sandbox, verdict };
}

function identityRows(here: ProcessFindings, there: ProcessFindings): Row[] {
  // Two machines can run one release, so the boot id decides where both have one.
  const bothIds = here.kernel.bootId && there.kernel.bootId;
  const sameKernel = bothIds ? here.kernel.bootId === there.kernel.bootId : here.kernel.name === there.kernel.name;
  // A user id means the same account only to the same kernel.
  const sameUser = sameKernel && here.user.uid === there.user.uid;
  const user = ({ user: { name, uid } }: ProcessFindings) => ({ text: uid < 0 ? name : `${name} (uid ${uid})` });
  return [
    { check: "User", host: user(here), sandbox: user(there), verdict: verdictFor(true, sameUser) },
    {
      check: "Kernel",
      host: { text: here.kernel.name },
      sandbox: { text: `${there.kernel.name} (${sameKernel ? "shared" : "not yours"})` },
      verdict: verdictFor(true, sameKernel),
    },
  ];
}

function networkRow(target: Target, here: Reach | undefined, there: Reach | undefined): Row {
  const check = `Network ${targetName(target)}`;
  if (!here || !there) throw new Error(`${check} was not measured.`);
  const cell = ({ reached, reason }: Reach) => ({ text: `${reached ? "reached" : "not reached"} (${reason})` });
  return { check, host: cell(here), sandbox: cell(there), verdict: verdictFor(here.reached, there.reached) };
}

export function compare(files: HostFiles, here: ProcessFindings, guest: GuestFindings, targets: Target[]): Row[] {
  return [
    homeRow(files, guest.files),
    filesRow("SSH private keys", "key", files.sshKeys, guest.files),
    agentRow(files.hasAgent, guest.files.hasSocket),
    filesRow("Credential files", "file", files.credentials, guest.files),
    variablesRow(here, guest.process),
    ...identityRows(here, guest.process),
    ...targets.map((target, index) => networkRow(target, here.reaches[index], guest.process.reaches[index])),
  ];
}

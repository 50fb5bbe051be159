/** The flags that several commands share, and the parsers of their values. */
import { type Command, InvalidArgumentError, Option } from "commander";
import { CorralError } from "../contract/errors.ts";
import type { CreateOptions, Isolation, Network, PreviewSettings } from "../sdk/index.ts";
import type { VolumeMount } from "../sdk/volumes.ts";

export interface JsonFlag {
  json?: boolean;
}

export interface PriceFlags {
  maxCostCents?: number;
  intent?: string;
}

export interface NetworkFlags {
  network?: string[];
  deny?: string[];
}

export interface SandboxFlags extends PriceFlags, NetworkFlags, Partial<PreviewSettings> {
  service?: string;
  needs?: CreateOptions["needs"];
  gpu?: string;
  template?: string;
  image?: string;
  imageSecret?: string;
  isolation?: Isolation;
  vcpus?: number;
  memoryMib?: number;
  diskMib?: number;
  lifetime?: number;
  onTimeout?: "kill" | "pause";
  autoSleep?: number;
  retention?: number;
  snapshot?: string;
  volume?: VolumeMount[];
  filesOnly?: boolean;
  secret?: string[];
  source?: string;
  revision?: string;
  depth?: number;
  sourceSecret?: string;
  metadata?: Record<string, string>;
  env?: Record<string, string>;
}

export interface CommandFlags {
  timeout?: number;
  cwd?: string;
  user?: string;
  env?: Record<string, string>;
}

/** Commander drops a null, so a lifted limit travels as this word. */
export const NONE = "none";

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export function duration(text: string): number {
  const [, amount, unit = "s"] = /^(\d+(?:\.\d+)?)(ms|s|m|h|d)?$/.exec(text) ?? [];
  const ms = Math.round(Number(amount) * (UNIT_MS[unit] ?? 0));
  if (ms >= 1) return ms;
  throw new InvalidArgumentError("Give a time such as 500ms, 30s, 5m or 2h.");
}

export function wholeNumber(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a whole number.");
}

export function amount(text: string): number {
  if (/^(\d+|\d*\.\d+)$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a number of cents, such as 5 or 0.25.");
}

export function pair(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const at = text.indexOf("=");
  if (at < 1) throw new InvalidArgumentError("Give NAME=VALUE.");
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

/** A name alone passes our own value on, which keeps a secret out of the process list. */
export function variable(text: string, earlier?: Record<string, string>): Record<string, string> {
  if (text.includes("=")) return pair(text, earlier);
  if (process.env[text] === undefined) throw new InvalidArgumentError(`${text} is not set here. Give NAME=VALUE.`);
  return pair(`${text}=${process.env[text]}`, earlier);
}

export const commaList = (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(",")];

export function networkOf({ network: allow, deny }: NetworkFlags): Network | undefined {
  const only = allow?.length === 1 ? allow[0]?.trim().toLowerCase() : undefined;
  if (only === "none" || (only === "public" && !deny)) return only;
  if (allow) return { allow, deny };
  // Taking "public" for granted would open a network that the caller meant to narrow.
  if (deny) throw new CorralError("invalid_request", "--deny needs rules to allow too, such as: --network public");
  return undefined;
}

export const denyFlag = (command: Command): Command =>
  command.option("--deny <rules>", "hosts and ranges to refuse even so; repeatable", commaList);

export const repeated = (text: string, earlier: string[] = []): string[] => [...earlier, text];

function mount(text: string, earlier: VolumeMount[] = []): VolumeMount[] {
  const [, name = "", path, mode] = /^([^:]*)(?::(.*?))??(?::(r[ow]))?$/is.exec(text.trim()) ?? [];
  return [...earlier, { name, path, readOnly: mode?.toLowerCase() === "ro" }];
}

export const jsonFlag = (command: Command): Command => command.option("--json", "print JSON");

export const keyFlag = (command: Command): Command =>
  command.option("--key <name>", "another key's, or with '*' every key's; for the owner");

export const userFlag = (command: Command): Command =>
  command.option("-u, --user <name>", "who does it in the sandbox (default: user)");

export const stdinFlag = (command: Command): Command => command.option("-n, --no-stdin", "do not read stdin");

export const envFlag = (command: Command): Command =>
  command.option("-e, --env <name[=value]>", "set a variable, or pass one of yours on; repeatable", variable);

export const priceFlags = (command: Command): Command =>
  command
    .option("--max-cost-cents <n>", "spend no more than this", amount)
    .option("--intent <text>", "why, for the history");

export const shapeFlags = (command: Command): Command =>
  command
    .option("--vcpus <n>", "CPU limit (default: 2)", wholeNumber)
    .option("--memory-mib <n>", "memory limit (default: 4096)", wholeNumber)
    .option("--disk-mib <n>", "disk size (default: 10240)", wholeNumber);

export const sandboxFlags = (command: Command): Command =>
  shapeFlags(denyFlag(command))
    .option("--service <name>", "where it runs: local (default), a hosted provider, or auto")
    .option("--needs <list>", "what the service must offer: local, pause, stop, snapshot", commaList)
    .option("--gpu <name[:count]>", "at a hosted service; needs --max-cost-cents")
    .option("--snapshot <snapshot>", "start from a snapshot, by id or name")
    .option("--files-only", "take only the snapshot's files")
    .option("--volume <name[:path][:ro]>", "mount a volume, by default at /mnt/NAME; repeatable", mount)
    .option("--template <name>", "what to start from (default: base)")
    .option("--image <image>", "start from an OCI image, such as python:3.12")
    .option("--image-secret <name>", "a stored secret that holds USER:PASSWORD for its registry")
    .addOption(new Option("--isolation <tier>", "(default: gvisor)").choices(["gvisor", "container", "vm"]))
    .option("--lifetime <time>", "end the sandbox after this, such as 10m (default: 1h)", duration)
    .option("--network <rules>", "none (default), public, or hosts and presets such as npm,example.com", commaList)
    .option("--secret <name>", "let it use a stored secret; repeatable", commaList)
    .option("--source <url>", "clone a git repository into the home first")
    .option("--revision <revision>", "the source's branch, tag or commit")
    .option("--depth <n>", "how many of the source's commits to fetch", wholeNumber)
    .option("--source-secret <name>", "the secret that opens a private source")
    .option("--metadata <name=value>", "label the sandbox; repeatable", pair);

export const autoSleepFlag = (command: Command): Command =>
  command.option(
    "--auto-sleep <time>",
    "pause it when nothing has happened for this long, or off (default: 60s)",
    (text) => (/^(off|0)$/i.test(text) ? 0 : duration(text)),
  );

/** For a sandbox that outlives the command. */
export const restFlags = (command: Command): Command =>
  autoSleepFlag(command)
    .addOption(
      new Option("--on-timeout <what>", "what the end of its lifetime does (default: kill)").choices(["kill", "pause"]),
    )
    .option("--retention <time>", "how long it is kept once paused or stopped (default: 7d)", duration);

function portList(text: string): number[] {
  const ports = text.split(",").map((port) => port.trim().toLowerCase());
  if (ports.join() === NONE) return [];
  if (ports.every((port) => /^\d+$/.test(port))) return ports.map(Number);
  throw new InvalidArgumentError("Give ports such as 3000,8080, or none.");
}

export const previewFlags = (command: Command): Command =>
  command
    .option(
      "--public-ports <ports>",
      "previews that need no token: none (default), all, or such as 3000,8080",
      (text) => (/^all$/i.test(text.trim()) ? "all" : portList(text)),
    )
    .option("--preview-host <host>", `the Host that its servers see, such as 'localhost:\${PORT}', or none`)
    .option("--https-ports <ports>", "ports whose servers speak TLS, or none", portList);

export function previewSettingsOf({ publicPorts, previewHost, httpsPorts }: SandboxFlags): Partial<PreviewSettings> {
  return { publicPorts, previewHost: previewHost?.trim().toLowerCase() === NONE ? null : previewHost, httpsPorts };
}

export const commandFlags = (command: Command): Command =>
  userFlag(command)
    .option("--timeout <time>", "end the command after this, such as 30s", duration)
    .option("--cwd <path>", "working directory (default: the user's home)");

import { join } from "node:path";
import { text as readStream } from "node:stream/consumers";
import { messageOf } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { readDockerfile } from "../../sdk/node/build-context.ts";
import {
  type BuildInfo,
  type BuildLogLine,
  type BuildOptions,
  Corral,
  CorralError,
  type TemplateInfo,
} from "../../sdk/node.ts";
import { type JsonFlag, type NetworkFlags, networkOf } from "../flags.ts";
import { cents, note, print, printable, printJson, printTable, shortTime, write } from "../output.ts";
import { Interrupts } from "../signals.ts";

type KeyFlags = JsonFlag & { key?: string };

interface BuildFlags extends JsonFlag, NetworkFlags, Omit<BuildOptions, "network"> {
  file?: string;
  buildArg?: Record<string, string>;
  start?: string;
  ready?: string;
  readyTimeout?: number;
  tag?: string[];
  secret?: string[];
  timeout?: number;
  cache: boolean;
  detach?: boolean;
}

const clientFor = ({ key }: KeyFlags) => new Corral({ owner: key !== undefined });

/** A guest's colours are dropped, and nothing else of its can drive the terminal. */
export function printLogLine({ stream, text }: BuildLogLine): Promise<void> {
  const plain = text.replace(/\p{Cc}\[[\d;]*m/gu, "").replaceAll("\t", "  ");
  return write("stderr", `${stream === "corral" ? "" : "  "}${printable(plain)}\n`);
}

async function recipeIn(path: string): Promise<Pick<BuildOptions, "dockerfile" | "steps">> {
  const text = path === "-" ? await readStream(process.stdin) : await readDockerfile(path);
  if (!/\.json$/i.test(path) && !/^\s*\[/.test(text)) return { dockerfile: text };
  try {
    return { steps: JSON.parse(text.trim()) };
  } catch (error) {
    throw new CorralError("invalid_request", `${path} is not JSON (${messageOf(error)}). Correct it.`);
  }
}

async function report(build: BuildInfo, { json }: JsonFlag): Promise<void> {
  if (json) return printJson(snakeKeys(build));
  note(`${build.name} is ${build.state}; its build cost ${cents(build.costCents)}`);
}

export async function build(name: string, folder: string, flags: BuildFlags): Promise<number> {
  const { json, file, buildArg, start, ready, readyTimeout, tag, secret, timeout, cache, detach, ...others } = flags;
  const { network: _allow, deny: _deny, ...same } = others;
  const options = {
    ...{ ...same, ...(await recipeIn(file ?? join(folder, "Dockerfile"))), context: folder, buildArgs: buildArg },
    ...{ startCommand: start, readyCommand: ready, readyTimeoutMs: readyTimeout, tags: tag, secrets: secret },
    ...{ network: networkOf(flags), timeoutMs: timeout, noCache: !cache },
  };
  const { templates } = new Corral();
  if (detach) {
    const started = await templates.start(name, options);
    await (json ? printJson(snakeKeys(started)) : print(started.buildId));
    return 0;
  }
  const interrupts = new Interrupts();
  return interrupts.guard(async () => {
    await report(await templates.build(name, { ...options, signal: interrupts.signal, onLog: printLogLine }), flags);
    return 0;
  });
}

function printTemplates(templates: TemplateInfo[], { json }: JsonFlag): Promise<void> {
  if (json) return printJson({ templates: templates.map(snakeKeys) });
  const rows = templates.map(({ name, tag, keyName, sizeBytes, hasMemory, createdAt }) => [
    ...[name, tag, keyName ?? "(shipped)", createdAt ? `${Math.ceil(sizeBytes / MIB)} MiB` : "-"],
    ...[hasMemory ? "yes" : "no", createdAt ? shortTime(createdAt) : name === "base" ? "-" : "on first use"],
  ]);
  return printTable([["NAME", "TAG", "KEY", "SIZE", "WARMED", "BUILT"], ...rows]);
}

export const list = async (flags: KeyFlags): Promise<void> =>
  printTemplates(await clientFor(flags).templates.list({ key: flags.key }), flags);

export const tag = async (name: string, tags: string[], flags: JsonFlag): Promise<void> =>
  printTemplates(await new Corral().templates.tag(name, tags), flags);

export async function remove(name: string, flags: KeyFlags): Promise<void> {
  const removed = await clientFor(flags).templates.remove(name, { key: flags.key });
  if (flags.json) return printTemplates(removed, flags);
  note(
    `removed ${removed.map((each) => `${each.name}:${each.tag}`).join(", ") || `what failed builds of ${name} had left`}`,
  );
}

export async function builds(name: string | undefined, flags: KeyFlags): Promise<void> {
  const found = await clientFor(flags).templates.builds({ name, key: flags.key });
  if (flags.json) return printJson({ builds: found.map(snakeKeys) });
  const rows = found.map((each) => [
    each.buildId,
    each.name,
    each.state,
    shortTime(each.createdAt),
    `${each.costCents}`,
  ]);
  return printTable([["BUILD", "NAME", "STATE", "STARTED", "CENTS"], ...rows]);
}

export const logs = async (id: string, flags: JsonFlag): Promise<void> =>
  report(await new Corral().templates.follow(id, { onLog: printLogLine }), flags);

export const cancel = async (id: string, flags: JsonFlag): Promise<void> =>
  report(await new Corral().templates.cancel(id), flags);

import { open } from "node:fs/promises";
import { messageOf } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";
import { snakeKeys } from "../../sdk/casing.ts";
import { Corral, CorralError, type ImageInfo } from "../../sdk/node.ts";
import type { JsonFlag } from "../flags.ts";
import { note, printJson, printTable, shortTime } from "../output.ts";

const sizeOf = ({ sizeBytes }: ImageInfo) => `${Math.ceil(sizeBytes / MIB)} MiB`;

async function report(done: string, image: ImageInfo, flags: JsonFlag): Promise<void> {
  if (flags.json) return printJson(snakeKeys(image));
  note(`${done} ${image.name} (${sizeOf(image)})`);
}

export async function pull(name: string, flags: JsonFlag & { secret?: string }): Promise<void> {
  return report("pulled", await new Corral().images.pull(name, { secret: flags.secret }), flags);
}

async function openFile(path: string): Promise<AsyncIterable<Uint8Array>> {
  try {
    return (await open(path)).createReadStream();
  } catch (error) {
    throw new CorralError("invalid_request", `The archive cannot be read (${messageOf(error)}). Check its path.`);
  }
}

export async function load(path: string, flags: JsonFlag & { name?: string }): Promise<void> {
  const archive = path === "-" ? process.stdin : await openFile(path);
  return report("loaded", await new Corral().images.load(archive, { name: flags.name }), flags);
}

export async function list(flags: JsonFlag): Promise<void> {
  const images = await new Corral().images.list();
  if (flags.json) return printJson({ images: images.map(snakeKeys) });
  const rows = images.map((image) => [
    image.name,
    sizeOf(image),
    shortTime(image.createdAt),
    image.inUse ? "yes" : "no",
  ]);
  return printTable([["NAME", "SIZE", "ADDED", "IN USE"], ...rows]);
}

export async function remove(name: string, flags: JsonFlag): Promise<void> {
  return report("removed", await new Corral().images.remove(name), flags);
}

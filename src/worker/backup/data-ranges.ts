/** Finds where a sparse file has data. Node cannot ask the kernel, and reading the holes would take minutes. */
import { spawn } from "node:child_process";
import tarStream from "tar-stream";
import { HOST_PATH } from "../keeper.ts";

export interface Range {
  offset: number;
  lengthBytes: number;
}

/** GNU tar starts a sparse file's entry with lines of a count, then of each offset and length. */
async function readMap(entry: AsyncIterable<Buffer>): Promise<Range[]> {
  const numbers: number[] = [];
  let rest = "";
  for await (const piece of entry) {
    const lines = (rest + piece.toString("latin1")).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) numbers.push(Number(line));
    const [count = Number.POSITIVE_INFINITY] = numbers;
    if (numbers.length <= 2 * count) continue;
    return Array.from({ length: count }, (_, index) => {
      const [offset = 0, lengthBytes = 0] = numbers.slice(1 + 2 * index, 3 + 2 * index);
      return { offset, lengthBytes };
    });
  }
  throw new Error("tar's map of a sparse file was cut short");
}

export async function dataRanges(path: string): Promise<Range[]> {
  const args = ["--create", "--file=-", "--format=posix", "--sparse", "--sparse-version=1.0", "--", path];
  const tar = spawn("tar", args, { env: { PATH: HOST_PATH }, stdio: ["ignore", "pipe", "ignore"] });
  const entries = tarStream.extract();
  tar.on("error", (error) => entries.destroy(error)).stdout.pipe(entries);
  try {
    for await (const entry of entries) {
      const { pax, size = 0 } = entry.header as { pax?: Record<string, string> | null; size?: number };
      return pax?.["GNU.sparse.major"] === "1"
        ? await readMap(entry as AsyncIterable<Buffer>)
        : [{ offset: 0, lengthBytes: size }];
    }
    throw new Error(`tar could not read ${path}`);
  } finally {
    tar.kill("SIGKILL");
    tar.stdout.destroy();
  }
}

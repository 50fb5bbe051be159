/** Brings a hostile guest's files into the project. It makes plain files only, never a link. */
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import tarStream from "tar-stream";
import { CorralError, hasCode } from "../../contract/errors.ts";
import type { Outcome } from "../../contract/mcp.ts";
import { GUEST_PROJECT } from "./baseline.ts";
import { lstatIfThere, type Project, type Skipped } from "./project.ts";
import { firstFew, Tally, type Transfer } from "./transfer.ts";

type Chunks = AsyncIterable<Uint8Array>;

const isExecutable = (mode = 0) => (mode & 0o100) !== 0;

async function* counted(chunks: Chunks, tally: Tally): Chunks {
  for await (const chunk of chunks) {
    tally.add(0, chunk.length);
    yield chunk;
  }
}

export async function saveFolder(project: Project, archive: Chunks, folder: string, overwrite: boolean) {
  const [saved, skipped, tally] = [[] as string[], [] as Skipped[], new Tally()];
  const entries = tarStream.extract();
  const parsed = pipeline(counted(archive, tally), entries);
  parsed.catch(() => {});
  for await (const entry of entries) {
    const { name, type, mode } = entry.header;
    const path = posix.join(folder, name);
    const skip = (reason: string) => skipped.push({ path, reason });
    tally.add(1, 0);
    if (name.startsWith("/") || name.split(/[/\\]/).includes("..")) skip("its name leads out of the folder");
    else if (type === "file") {
      try {
        await project.save(path, entry as Chunks, { overwrite, executable: isExecutable(mode) });
        saved.push(path);
      } catch (error) {
        if (!hasCode(error, "forbidden", "already_exists", "is_a_directory")) throw error;
        skip(error.message);
      }
    } else if (type !== "directory") skip("only plain files are brought back");
    entry.resume();
  }
  await parsed;
  return { saved, skipped };
}

/** A file of the project's copy goes back where it came from, and any other to the project's top. */
function usualPlace(guestPath: string): string {
  const way = posix.relative(GUEST_PROJECT, guestPath);
  return way.split("/")[0] === ".." ? posix.basename(guestPath) : way;
}

export async function download(
  { project, sandbox, signal }: Transfer,
  { path, to, overwrite }: { path: string; to?: string | undefined; overwrite: boolean },
): Promise<Outcome> {
  // From the caller's words alone: the guest has no say in where its files land.
  const source = posix.resolve(GUEST_PROJECT, path.replace(/^~(?=\/|$)/, posix.dirname(GUEST_PROJECT)));
  const target = project.nameOf(to ?? usualPlace(source));
  const isFolderHere = (await lstatIfThere(await project.reach(target)))?.isDirectory();
  const { type, mode } = await sandbox.files.stat(source, { signal });
  // Only reading tells what a link leads to.
  const content = await sandbox.files.readStream(source, { signal }).catch((error: unknown) => {
    if (!hasCode(error, "is_a_directory")) throw error;
  });
  const stream = content ?? (await sandbox.files.readArchive(source, { signal }));
  try {
    if (!content) {
      const { saved, skipped } = await saveFolder(project, stream, target, overwrite);
      return { data: { project: project.root, saved: firstFew(saved), skipped: firstFew(skipped) } };
    }
    const executable = type === "file" && isExecutable(mode);
    const file = isFolderHere && to !== undefined ? posix.join(target, posix.basename(source)) : target;
    await project.save(file, counted(content, new Tally()), { overwrite, executable });
    return { data: { project: project.root, saved: [file], skipped: [] } };
  } catch (error) {
    stream.cancel().catch(() => {});
    if (content || !hasCode(error, "body_too_large")) throw error;
    throw new CorralError(error.code, `${error.message} The files that had already come were kept.`);
  }
}

import { buffer } from "node:stream/consumers";
import { pack } from "tar-stream";

/** Each entry is a tar header, with `content` for a file. */
export function tarOf(entries): Promise<Buffer> {
  const tar = pack();
  for (const { content = "", ...header } of entries) {
    if ((header.type ?? "file") === "file") tar.entry({ mtime: new Date(0), ...header }, content);
    else tar.entry({ mtime: new Date(0), ...header });
  }
  tar.finalize();
  return buffer(tar);
}

export const link = (name: string, linkname: string) => ({ name, linkname, type: "symlink" });

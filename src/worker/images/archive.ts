/** An image from `docker save`, or a tar of an OCI layout. No name in the archive ever becomes a path on the host. */
import { createReadStream } from "node:fs";
import { dirname, join, resolve } from "node:path/posix";
import { z } from "zod";
import type { Bytes } from "../../contract/computer.ts";
import { findParts, MAX_LAYERS, readDocument, type Source } from "./documents.ts";
import { badImage, type Spend } from "./failures.ts";
import { decompressed, forEachEntry, saveBytes, Tally } from "./streams.ts";
import { ENTRY_BYTES } from "./unpack.ts";

const MAX_MEMBERS = 10_000;
const MAX_NAME_CHARACTERS = 500;

const DockerManifest = z.array(
  z.object({
    Config: z.string(),
    Layers: z.array(z.string()).max(MAX_LAYERS),
    RepoTags: z.array(z.string()).nullish(),
  }),
);
const Index = z.object({ manifests: z.array(z.object({ annotations: z.record(z.string(), z.string()).optional() })) });

function onlyOne<Item>([item, ...others]: Item[]): Item {
  if (item && others.length === 0) return item;
  throw badImage("the archive must hold exactly one image");
}

/** Keeps the archive's files in `dir`. `name` is the one that it gives its image, if any. */
export async function openArchive(archive: Bytes, dir: string, spend: Spend): Promise<Source & { name?: string }> {
  const digests = new Map<string, string>();
  const links = new Map<string, string>();
  const files = new Map<string, string>();
  let members = 0;
  await forEachEntry(new Tally(spend).of(decompressed(archive)), async ({ name, type, linkname }, body) => {
    spend(ENTRY_BYTES);
    if (++members > MAX_MEMBERS || name.length + (linkname?.length ?? 0) > MAX_NAME_CHARACTERS) {
      throw badImage("the archive has too many files, or too long a name, to be an image's");
    }
    const path = resolve("/", name);
    // Docker stores a repeated layer as a link to the first.
    if (type === "symlink") links.set(path, resolve(dirname(path), linkname ?? ""));
    if (type !== "file") return;
    const file = join(dir, `member-${members}`);
    const digest = await saveBytes(body, file, () => {});
    digests.set(path, digest);
    files.set(digest, file);
  });

  function digestAt(name: string): string {
    const digest = digests.get(links.get(resolve("/", name)) ?? resolve("/", name));
    if (digest) return digest;
    throw badImage(`the archive has no ${JSON.stringify(name.slice(0, 100))}, as one from \`docker save\` would`);
  }

  async function blob(digest: string): Promise<Bytes> {
    const file = files.get(digest);
    if (file) return createReadStream(file);
    throw badImage(`nothing in the archive has the digest ${digest}`);
  }

  if (digests.has("/manifest.json")) {
    const { Config, Layers, RepoTags } = onlyOne(
      await readDocument(await blob(digestAt("manifest.json")), DockerManifest),
    );
    return { config: digestAt(Config), layers: Layers.map(digestAt), blob, name: RepoTags?.[0] };
  }
  const index = digestAt("index.json");
  const [first] = (await readDocument(await blob(index), Index)).manifests;
  return { ...(await findParts(blob, index)), blob, name: first?.annotations?.["io.containerd.image.name"] };
}

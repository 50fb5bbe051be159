/** Volumes in the database, and who may mount them. */
import { sql } from "kysely";
import { CorralError } from "../contract/errors.ts";
import type { Attachment, VolumeMount } from "../contract/volumes.ts";
import type { SandboxRow, VolumeRow } from "../store/schema.ts";
import type { Db } from "../store/store.ts";

export type Volume = VolumeRow & { key_name: string };

export const attachmentsOf = (sandbox: Pick<SandboxRow, "volumes">): Attachment[] => JSON.parse(sandbox.volumes);

export function findVolumes(db: Db, match: Partial<Pick<VolumeRow, "id" | "key_id" | "name">>): Promise<Volume[]> {
  return db
    .selectFrom("volumes")
    .selectAll()
    .select(sql<string>`(select name from keys where keys.id = volumes.key_id)`.as("key_name"))
    .where((where) => where.and(match))
    .orderBy("name")
    .execute();
}

export async function insertVolume(db: Db, row: VolumeRow): Promise<void> {
  await db.insertInto("volumes").values(row).execute();
}

export async function deleteVolume(db: Db, id: string): Promise<void> {
  await db.deleteFrom("volumes").where("id", "=", id).execute();
}

export const noSuchVolume = (name: string): CorralError =>
  new CorralError("volume_not_found", `This key has no volume ${name}. Create it, or list the volumes.`);

/** The mounts of a key's live sandboxes. One that is paused or stopped keeps them. */
export async function mountsOf(db: Db, keyId: string): Promise<(Attachment & { sandboxId: string })[]> {
  const live = db.selectFrom("sandboxes").where("key_id", "=", keyId).where("ended_at_ms", "is", null);
  const rows = await live.select(["id", "volumes"]).where("volumes", "!=", "[]").execute();
  return rows.flatMap((row) => attachmentsOf(row).map((attachment) => ({ ...attachment, sandboxId: row.id })));
}

/** One writer, or any number of readers. In the transaction that records the sandbox, that holds under any concurrency. */
export async function attachVolumes(db: Db, keyId: string, wanted: VolumeMount[]): Promise<Attachment[]> {
  const attachments: Attachment[] = [];
  const mounts = wanted.length > 0 ? await mountsOf(db, keyId) : [];
  for (const { name, path = `/mnt/${name}`, read_only: readOnly = false } of wanted) {
    const [volume] = await findVolumes(db, { key_id: keyId, name });
    if (!volume) throw noSuchVolume(name);
    const nests = (other: string) => `${other}/`.startsWith(`${path}/`) || path.startsWith(`${other}/`);
    if (attachments.some((other) => other.name === name || nests(other.path))) {
      throw new CorralError(
        "invalid_request",
        `Give each volume once, and none inside another: see ${name} at ${path}.`,
      );
    }
    const rival = mounts.find((mount) => mount.id === volume.id && !(readOnly && mount.readOnly));
    if (rival) {
      const message = `The sandbox ${rival.sandboxId} has the volume ${name}, which takes one writer or many readers. Close that sandbox first.`;
      throw new CorralError("volume_in_use", message);
    }
    attachments.push({ id: volume.id, name, path, readOnly });
  }
  return attachments;
}

/** Saved processes would have a volume's files open, and those change without them. */
export function requireNoVolumes(volumes: unknown[] | undefined): void {
  if (!volumes?.length) return;
  const message = "A sandbox with volumes cannot have its memory copied or replaced. Ask for files only.";
  throw new CorralError("unsupported", message);
}

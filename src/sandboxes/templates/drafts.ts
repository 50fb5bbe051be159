/** Builds that have been named and not yet started, for clients that take several requests to ask for one. */
import type { BuildRequest } from "../../contract/templates.ts";
import type { Db } from "../../store/store.ts";

/** For one key. The oldest gives way. */
const MAX_DRAFTS = 100;

export async function putDraft(tx: Db, key_id: string, id: string, draft: BuildRequest): Promise<void> {
  await tx
    .insertInto("build_drafts")
    .values({ key_id, id, request: JSON.stringify(draft) })
    .execute();
  const own = tx.selectFrom("build_drafts").select("id").where("key_id", "=", key_id);
  const newestDropped = own.orderBy("id", "desc").limit(1).offset(MAX_DRAFTS);
  await tx.deleteFrom("build_drafts").where("key_id", "=", key_id).where("id", "<=", newestDropped).execute();
}

export async function findDraft(db: Db, keyId: string, id: string): Promise<BuildRequest | undefined> {
  const own = db.selectFrom("build_drafts").select("request").where("key_id", "=", keyId);
  const row = await own.where("id", "=", id).executeTakeFirst();
  return row && JSON.parse(row.request);
}

/** False if there was none. */
export async function deleteDraft(db: Db, keyId: string, id: string): Promise<boolean> {
  const deletion = db.deleteFrom("build_drafts").where("key_id", "=", keyId).where("id", "=", id);
  return Boolean((await deletion.executeTakeFirst()).numDeletedRows);
}

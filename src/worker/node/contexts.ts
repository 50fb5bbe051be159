/** The tar files that builds copy from, kept in the bucket. */
import { createHash } from "node:crypto";
import { CorralError } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { ContextStore } from "../../contract/layers.ts";
import { TEMPLATE_LIMITS } from "../../contract/templates.ts";
import { DAY_MS } from "../../contract/units.ts";
import { Tally } from "../images/streams.ts";
import { LEAST_BYTES } from "../layers/contexts.ts";
import { LABELS } from "./depot.ts";
import type { Library } from "./library.ts";
import { atMostEvery, SWEEP_MS } from "./sweeper.ts";

const CONTEXTS = "contexts/";

/** A caller may choose the id. */
const keyOf = (tenant: string, id: string) => `${CONTEXTS}${tenant}/${createHash("sha256").update(id).digest("hex")}`;

/** `local` checks each upload, and holds it until it has been sent on. */
export function contextsOf(local: ContextStore, library: Library): ContextStore {
  const { depot } = library;
  /** Its pieces are left to the sweeper, in case it is being asked for at this moment. */
  const drop = (key: string) => depot.bucket.remove(LABELS + key);
  /** Those that were used longest ago go first. They can be uploaded again. */
  const makeRoom = async (tenant: string, newest: string, newestBytes: number) => {
    const others = (await depot.list(`${CONTEXTS}${tenant}/`)).filter(({ key }) => key !== newest);
    others.sort((a, b) => b.modifiedAtMs - a.modifiedAtMs);
    const labels = await depot.inTurn.map(others, ({ key }) => depot.label(key));
    let heldBytes = Math.max(newestBytes, LEAST_BYTES);
    for (const [index, { key }] of others.entries()) {
      heldBytes += Math.max(labels[index]?.sizeBytes ?? 0, LEAST_BYTES);
      if (heldBytes > TEMPLATE_LIMITS.allContextsBytes) await drop(key);
    }
  };
  return {
    async put(tenant, givenId, archive) {
      const { id: draftId, sizeBytes } = await local.put(tenant, newId("draft"), archive);
      try {
        const tally = new Tally(() => {});
        const upload = await depot.upload(tally.of(local.read(tenant, draftId)));
        const id = givenId ?? tally.digest().replace("sha256:", "");
        await depot.putLabel(keyOf(tenant, id), { ...upload, sizeBytes, needs: [], paths: {} });
        await makeRoom(tenant, keyOf(tenant, id), sizeBytes);
        return { id, sizeBytes };
      } finally {
        await local.remove(tenant, draftId);
      }
    },
    has: async (tenant, id) => (await library.refresh(keyOf(tenant, id))) !== undefined,
    async *read(tenant, id) {
      const label = await library.refresh(keyOf(tenant, id));
      if (!label)
        throw new CorralError("invalid_request", `This key has no context ${id}. Upload it, then build again.`);
      yield* depot.download(keyOf(tenant, id), label);
    },
    remove: (tenant, id) => depot.remove(keyOf(tenant, id)),
    sweep: atMostEvery(SWEEP_MS, async () => {
      const old = (await depot.list(CONTEXTS)).filter(({ modifiedAtMs }) => Date.now() - modifiedAtMs > DAY_MS);
      await depot.inTurn.map(old, ({ key }) => drop(key));
    }),
  };
}

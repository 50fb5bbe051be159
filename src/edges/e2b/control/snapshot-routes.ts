import { z } from "zod";
import { snapshotRef } from "../../../contract/fields.ts";
import type { SnapshotInfo } from "../../../contract/state.ts";
import { type Call, NO_CONTENT, paging, route } from "./route.ts";
import { describeSnapshot, findSnapshot, toCorralName } from "./snapshot-names.ts";
import { retentionOf } from "./spans.ts";

/** All that a key may have. */
const MOST_SNAPSHOTS = 1000;

/** A name with no tag stands for all of its tags. */
function isCalled(call: Call, snapshot: SnapshotInfo, wanted: string): boolean {
  const name = wanted.trim().toLowerCase();
  const { names } = describeSnapshot(call, snapshot);
  return [...names, `${snapshot.snapshot_id}:default`].some((known) => known === name || known.startsWith(`${name}:`));
}

export const snapshotRoutes = [
  route({
    method: "POST",
    paths: ["/sandboxes/:id/snapshots"],
    body: z.strictObject({
      name: z.string().transform(toCorralName).pipe(snapshotRef).nullish(),
      memory: z.boolean().nullish(),
    }),
    async handle(call) {
      const { gateway, request, id, body } = call;
      const { data } = await gateway.changeState(request, "snapshot", id, {
        ...{ name: body.name ?? undefined, replace: true },
        ...{ files_only: body.memory === false, retention_ms: retentionOf(call) },
      });
      return { status: 201, body: describeSnapshot(call, data as SnapshotInfo) };
    },
  }),
  route({
    method: "GET",
    paths: ["/snapshots"],
    query: z.strictObject({ ...paging, sandboxID: z.string().optional(), name: z.string().optional() }),
    async handle(call) {
      const { limit, nextToken: cursor, sandboxID: sandbox_id, name } = call.query;
      const { snapshots } = await call.gateway.snapshots.list(call.key, {
        cursor,
        sandbox_id,
        limit: name ? MOST_SNAPSHOTS : limit + 1,
      });
      const found = snapshots.filter((snapshot) => !name || isCalled(call, snapshot, name));
      return {
        status: 200,
        body: found.slice(0, limit).map((snapshot) => describeSnapshot(call, snapshot)),
        nextToken: found.length > limit ? found[limit - 1]?.snapshot_id : undefined,
      };
    },
  }),
  route({
    method: "DELETE",
    paths: ["/templates/:id"],
    async handle(call) {
      const snapshot = await findSnapshot(call, call.id);
      if (snapshot) await call.gateway.snapshots.remove(call.key, snapshot.snapshot_id);
      else await call.gateway.templates.remove(call.key, call.id);
      return NO_CONTENT;
    },
  }),
];

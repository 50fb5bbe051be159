import { z } from "zod";
import { purchaseFields } from "../../contract/fields.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { VolumeInfo, VolumeList, VolumeRequest } from "../../contract/volumes.ts";
import { scope } from "./fields.ts";
import { route } from "./route.ts";

export const volumeRoutes = [
  route({
    id: "createVolume",
    method: "post",
    path: "/volumes",
    summary: "Create a volume, which is billed as storage until it is deleted",
    body: VolumeRequest.extend({ intent: purchaseFields.intent }),
    repeatable: true,
    reply: receiptOf(VolumeInfo),
    handle: ({ gateway, request, body: { intent, ...params } }) => gateway.volumes.create(request({ intent }), params),
  }),
  route({
    id: "listVolumes",
    method: "get",
    path: "/volumes",
    summary: "List this key's volumes",
    query: z.strictObject(scope),
    reply: VolumeList,
    handle: ({ gateway, key, query }) => gateway.volumes.list(key, query),
  }),
  route({
    id: "deleteVolume",
    method: "delete",
    path: "/volumes/{volume}",
    summary: "Delete a volume and its files, by its name or id. Its receipt is for all its storage",
    reply: receiptOf(VolumeInfo),
    handle: ({ gateway, key, volume }) => gateway.volumes.remove(key, volume),
  }),
];

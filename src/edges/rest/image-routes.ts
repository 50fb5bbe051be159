import { z } from "zod";
import { ImageInfo, ImageList, imageName, PullRequest } from "../../contract/images.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { route } from "./route.ts";

export const imageRoutes = [
  route({
    id: "listImages",
    method: "get",
    path: "/images",
    summary: "List this key's images",
    reply: ImageList,
    handle: ({ gateway, key }) => gateway.images.list(key),
  }),
  route({
    id: "pullImage",
    method: "post",
    path: "/images",
    summary: "Pull an image from its registry, or bring a tag up to date",
    body: PullRequest,
    reply: receiptOf(ImageInfo),
    handle: ({ gateway, request, body }) => gateway.images.pull(request(), body),
  }),
  route({
    id: "loadImage",
    method: "put",
    path: "/images",
    summary: "Load an image from an OCI or Docker archive",
    query: z.strictObject({ name: imageName.optional() }),
    upload: "application/x-tar",
    reply: receiptOf(ImageInfo),
    handle: ({ gateway, request, query, upload }) => gateway.images.load(request(), query.name, upload),
  }),
  route({
    id: "removeImage",
    method: "delete",
    path: "/images",
    summary: "Remove an image's name. Its files go once nothing rests on them",
    query: z.strictObject({ name: imageName }),
    reply: receiptOf(ImageInfo),
    handle: ({ gateway, key, query }) => gateway.images.remove(key, query.name),
  }),
];

import { DiskUsage } from "../../contract/space.ts";
import { route } from "./route.ts";

export const spaceRoutes = [
  route({
    id: "getDiskUsage",
    method: "get",
    path: "/disk-usage",
    summary: "What takes room on the server's disk: this key's own, or everything for the owner",
    reply: DiskUsage,
    handle: ({ gateway, key }) => gateway.diskUsage(key),
  }),
];

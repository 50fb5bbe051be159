/** What a caller can read about its sandboxes, and where they run. None of it wakes one. */
import type { Key } from "../billing/index.ts";
import { LOCAL } from "../contract/hosted.ts";
import type { ConnectionList } from "../contract/network.ts";
import type { NodeList } from "../contract/node-list.ts";
import type { SandboxInfo, SandboxList } from "../contract/sandboxes.ts";
import { type ConnectionQuery, listConnections, listSandboxes, type SandboxQuery } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { collectConnections } from "./egress.ts";
import { describe, ownSandbox, pageOf, requireOwner, type Scope, scopeOf } from "./lookup.ts";
import { keepPace } from "./path.ts";

export async function sandboxInfo(context: Context, key: Key, sandboxId: string): Promise<SandboxInfo> {
  await keepPace(context, key);
  return describe(context, await ownSandbox(context, key, sandboxId));
}

export async function sandboxList(context: Context, key: Key, query: SandboxQuery & Scope): Promise<SandboxList> {
  await keepPace(context, key);
  const keyId = await scopeOf(context, key, query);
  const found = await listSandboxes(context.store.db, keyId, { ...query, limit: query.limit + 1 });
  const [page, next_cursor] = pageOf(found, query.limit, (sandbox) => sandbox.id);
  return { sandboxes: await Promise.all(page.map((sandbox) => describe(context, sandbox))), next_cursor };
}

export async function connectionList(
  context: Context,
  key: Key,
  sandboxId: string,
  query: ConnectionQuery,
): Promise<ConnectionList> {
  await keepPace(context, key);
  await ownSandbox(context, key, sandboxId);
  await collectConnections(context);
  const found = await listConnections(context.store.db, sandboxId, { ...query, limit: query.limit + 1 });
  const [connections, next_cursor] = pageOf(found, query.limit, (connection) => connection.connection_id);
  return { connections, next_cursor };
}

export async function nodeList(context: Context, key: Key): Promise<NodeList> {
  requireOwner(key);
  await keepPace(context, key);
  return { nodes: (await serviceOf(context, LOCAL).provider.nodes?.list()) ?? [] };
}

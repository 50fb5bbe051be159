import { Account, CreateKeyRequest, IssuedKey, KeyList, UpdateKeyRequest } from "../../contract/keys.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { route } from "./route.ts";

const KEY = "/keys/{key_name}";

export const keyRoutes = [
  route({
    id: "createKey",
    method: "post",
    path: "/keys",
    summary: "Create a key, whose secret is shown this once (owner only)",
    body: CreateKeyRequest,
    reply: receiptOf(IssuedKey),
    handle: ({ gateway, key, body }) => gateway.books.createKey(key, body),
  }),
  route({
    id: "listKeys",
    method: "get",
    path: "/keys",
    summary: "List the keys, with their spending and policies (owner only)",
    reply: KeyList,
    handle: ({ gateway, key }) => gateway.books.keys(key),
  }),
  route({
    id: "getKey",
    method: "get",
    path: KEY,
    summary: "Describe a key (owner only)",
    reply: Account,
    handle: ({ gateway, key, keyName }) => gateway.books.key(key, keyName),
  }),
  route({
    id: "updateKey",
    method: "patch",
    path: KEY,
    summary: "Change the fields given, or top up the balance (owner only)",
    body: UpdateKeyRequest,
    repeatable: true,
    reply: receiptOf(Account),
    handle: ({ gateway, request, keyName, body }) => gateway.books.updateKey(request(), keyName, body),
  }),
  route({
    id: "rotateKey",
    method: "post",
    path: `${KEY}/rotate`,
    summary: "Replace a key's secret, and bring it back if it was revoked (owner only)",
    reply: receiptOf(IssuedKey),
    handle: ({ gateway, key, keyName }) => gateway.books.rotateKey(key, keyName),
  }),
  route({
    id: "revokeKey",
    method: "delete",
    path: KEY,
    summary: "Revoke a key and pause its sandboxes. Its history stays (owner only)",
    reply: receiptOf(Account),
    handle: ({ gateway, key, keyName }) => gateway.books.revokeKey(key, keyName),
  }),
];

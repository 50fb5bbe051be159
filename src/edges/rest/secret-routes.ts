import { receiptOf } from "../../contract/purchase.ts";
import { SecretInfo, SecretList, SecretRequest } from "../../contract/secrets.ts";
import { route } from "./route.ts";

const SECRET = "/secrets/{secret_name}";

export const secretRoutes = [
  route({
    id: "listSecrets",
    method: "get",
    path: "/secrets",
    summary: "List the names and hosts of the secrets that this key may use",
    reply: SecretList,
    handle: ({ gateway, key }) => gateway.secrets.list(key),
  }),
  route({
    id: "setSecret",
    method: "put",
    path: SECRET,
    summary: "Store or rotate a secret (owner only)",
    body: SecretRequest,
    reply: receiptOf(SecretInfo),
    handle: ({ gateway, key, secretName, body }) => gateway.secrets.set(key, secretName, body),
  }),
  route({
    id: "removeSecret",
    method: "delete",
    path: SECRET,
    summary: "Remove a secret, from running sandboxes too (owner only)",
    reply: receiptOf(SecretInfo),
    handle: ({ gateway, key, secretName }) => gateway.secrets.remove(key, secretName),
  }),
];

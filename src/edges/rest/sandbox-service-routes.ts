import { purchaseFields } from "../../contract/fields.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { SandboxService, SandboxServiceList, ServiceParams } from "../../contract/sandbox-services.ts";
import { DONE, Done } from "./fields.ts";
import { route } from "./route.ts";
import { SANDBOX } from "./sandbox-routes.ts";

const SERVICE = `${SANDBOX}/services/{service_name}`;

export const sandboxServiceRoutes = [
  route({
    id: "putSandboxService",
    method: "put",
    path: SERVICE,
    summary: "Start a program and keep it running, in place of any service of that name",
    body: ServiceParams.extend(purchaseFields),
    repeatable: true,
    reply: receiptOf(SandboxService),
    handle: ({ gateway, request, sandboxId, serviceName, body }) =>
      gateway.putService(request(body), sandboxId, serviceName, body),
  }),
  route({
    id: "listSandboxServices",
    method: "get",
    path: `${SANDBOX}/services`,
    summary: "List a sandbox's services",
    reply: SandboxServiceList,
    handle: ({ gateway, key, sandboxId }) =>
      gateway.operate(key, { sandboxId }, async ({ services }) => ({ services: await services.list() })),
  }),
  route({
    id: "removeSandboxService",
    method: "delete",
    path: SERVICE,
    summary: "Kill a service and forget it",
    reply: Done,
    async handle({ gateway, key, sandboxId, serviceName }) {
      const operation = { sandboxId, action: "service-remove", detail: serviceName };
      await gateway.operate(key, operation, ({ services }) => services.remove(serviceName));
      return DONE;
    },
  }),
];

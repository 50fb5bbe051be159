/** Where the workers are: the operator's list, or the pods that Kubernetes knows of. */
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { CorralError, messageOf } from "../../contract/errors.ts";
import type { Discover } from "../../providers/cluster/roster.ts";
import type { Config } from "../config-schema.ts";

const ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT_MS = 10_000;

/** Each time afresh, since the token is replaced every hour. */
const ofAccount = (name: string) => readFileSync(join(ACCOUNT_DIR, name), "utf8").trim();

/** Two lists are all that is ever asked, which is too little for a client library. Both come from the API server's cache. */
async function list<Item>(path: string, selector: Record<string, string>): Promise<Item[]> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const options = {
    ...{ host, port, path: `/api/v1/${path}?${new URLSearchParams({ ...selector, resourceVersion: "0" })}` },
    ...{ ca: ofAccount("ca.crt"), headers: { authorization: `Bearer ${ofAccount("token")}` } },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  };
  const reply = await new Promise<IncomingMessage>((resolve, reject) => get(options, resolve).on("error", reject));
  const { items, message } = (await json(reply)) as { items?: Item[] | null; message?: string };
  if (reply.statusCode !== 200) throw new Error(message ?? `it answered ${reply.statusCode}`);
  return items ?? [];
}

export function discoveryFor({ cluster }: Config): Discover {
  if (cluster.workers.length > 0) return async () => ({ addresses: cluster.workers, cordoned: [] });
  if (!process.env.KUBERNETES_SERVICE_HOST) {
    throw new CorralError("invalid_config", "This is not a pod, so it cannot find its workers. Set cluster.workers.");
  }
  return async () => {
    try {
      // Pods that are being deleted too, since they have sandboxes to hand over.
      const [pods, nodes] = await Promise.all([
        list<{ status: { podIP?: string } }>(`namespaces/${ofAccount("namespace")}/pods`, {
          ...{ labelSelector: cluster.worker_selector, fieldSelector: "status.phase=Running" },
        }),
        list<{ metadata: { name: string } }>("nodes", { fieldSelector: "spec.unschedulable=true" }),
      ]);
      const hosts = pods.flatMap(({ status }) => status.podIP ?? []);
      return {
        addresses: hosts.map((host) => `${isIPv6(host) ? `[${host}]` : host}:${cluster.worker_port}`),
        cordoned: nodes.map(({ metadata }) => metadata.name),
      };
    } catch (cause) {
      const message = `Cannot ask Kubernetes for the workers (${messageOf(cause)}). This account must be allowed to list pods and nodes.`;
      throw new CorralError("invalid_config", message, { cause });
    }
  };
}

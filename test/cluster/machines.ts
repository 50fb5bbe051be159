/** The Kubernetes of scripts/cluster/with-cluster, as seen from its control plane's host. */
import "../support/offline.ts";
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { promisify } from "node:util";

export const CLUSTER_DIR = process.env.CLUSTER_DIR ?? "";
if (!CLUSTER_DIR) throw new Error("These tests need their cluster. Run them with: scripts/test cluster");

export const NODES = ["node-1", "node-2"];
const COMMAND_LIMIT_MS = 600_000;

/** For a pod, in the place of a URL on this host's loopback. */
export const seenFromPods = (url: string) => url.replace("127.0.0.1", "10.99.0.9");

export async function run(program: string, args: string[], input = ""): Promise<string> {
  const running = promisify(execFile)(program, args, { timeout: COMMAND_LIMIT_MS, maxBuffer: 1 << 28 });
  running.child.stdin?.on("error", () => {}).end(input);
  return (await running).stdout;
}

/** Services are reached through node-1, so only the other can be cut off without losing them. */
export const setLink = (node: "node-2", state: "up" | "down") => run("ip", ["link", "set", node, state]);

/** The processes that have this `NAME=VALUE`, and whose command lines end so. The nodes' PID namespaces lie within ours. */
export function pidsOf(variable: string, ending: string): number[] {
  const matches = (pid: string) => {
    try {
      const [command, variables] = ["cmdline", "environ"].map((name) =>
        readFileSync(`/proc/${pid}/${name}`, "utf8").split("\0"),
      );
      return command.join(" ").trim().endsWith(ending) && variables.includes(variable);
    } catch {
      // It is no process, or has ended.
      return false;
    }
  };
  return readdirSync("/proc").filter(matches).map(Number);
}

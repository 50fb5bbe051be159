/** The suite that every isolation passes on one machine, through the Service; and what the chart promises of its pods. */
import { readFileSync } from "node:fs";
import { release as kernelRelease } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { findBaseImage } from "../../src/server/setup/base-image.ts";
import { act, FILES, mark, marksOf } from "../state/task.ts";
import { isGroupFrozen } from "../support/machine.ts";
import { until } from "../support/server.ts";
import { behavesAlike } from "../tiers/suite.ts";
import { NODES, pidsOf, run } from "./machines.ts";
import { type Release, useRelease } from "./release.ts";

let release: Release;

function serve({ env: { CORRAL_NETWORK_CA_FILE: caFile, ...given } }) {
  const env = Object.entries(given).map(([name, value]) => ({ name, value }));
  const role = {
    env,
    resources: { requests: { cpu: "100m" } },
    volumes: [{ name: "lab", secret: { secretName: "lab" } }],
    volumeMounts: [{ name: "lab", mountPath: "/etc/lab" }],
  };
  const values = { api: role, worker: role, settings: { network: { ca_file: "/etc/lab/ca.pem" } } };
  release = useRelease(values, { lab: { "ca.pem": readFileSync(caFile, "utf8") } });
  return release;
}

const scene = behavesAlike({ isolation: "gvisor", serve, slowness: 2 });

describe("the chart", () => {
  const inside = async (role, script: string) =>
    (await release.kubectl("exec", (await release.pods(role))[0].name, "-c", role, "--", "sh", "-c", script)).trim();

  test("a replica has no root, no capability, no bucket and nowhere to write but its home", async () => {
    const look = "id -u; grep CapBnd /proc/1/status; touch /tmp/a 2>&1; env | grep -c S3; touch $CORRAL_HOME/a";
    expect(await inside("api", look)).toMatch(/^10001\nCapBnd:\s+0+\n.*Read-only file system\n0$/);
  });

  test("the replicas may list their own pods and the nodes, and nothing else", async () => {
    const rightsOf = async (account: string, namespace: string) => {
      const as = `--as=system:serviceaccount:${release.namespace}:${account}`;
      const table = await release.kubectl("auth", "can-i", "--list", as, "--namespace", namespace);
      return table.split("\n").map((line) => line.replaceAll(/\s+/g, " "));
    };
    const gained = async (namespace: string) => {
      const anyones = await rightsOf("default", namespace);
      return (await rightsOf("corral-api", namespace)).filter((right) => !anyones.includes(right)).sort();
    };
    expect(await gained(release.namespace)).toEqual(["nodes [] [] [list]", "pods [] [] [list]"]);
    expect(await gained("kube-system")).toEqual(["nodes [] [] [list]"]);
  });

  test("a worker has no token, no database and no key of the replicas'", async () => {
    const look = "ls /run/secrets 2>/dev/null; env | grep DATABASE; ls /etc/corral/secrets | xargs";
    expect(await inside("worker", look)).toBe("ca.crt gate-ca.json tls.crt tls.key");
  });

  test("the node's assets have the owners, modes and devices that set-up gave them", async () => {
    const list = "find . -printf '%p %y %U %G %m %l\\n' | LC_ALL=C sort | sha256sum";
    const base = findBaseImage(loadConfig().assets_dir);
    const original = await run("sh", ["-c", `cd ${base} && ${list}`]);
    expect(await inside("worker", `cd /var/lib/corral/image-base-*/files && ${list}`)).toBe(original.trim());
  });

  test("container isolation works in a worker's pod", async () => {
    const box = await scene.api.sandbox({ ...scene.params, isolation: "container" });
    expect(await box.sh("uname -r")).toBe(kernelRelease());
  });

  test("a worker that keeps dying takes its container along, even with a frozen sandbox, which keeps its files", async () => {
    const box = await mark(await scene.api.sandbox(scene.params));
    const { node } = await act(box, "pause");
    await until(() => isGroupFrozen(release.cgroupOf(box.id)), "the freezer");
    const podOnNode = async () => (await release.pods("worker")).find((pod) => pod.node === node);
    const { name, restarts } = await podOnNode();
    let killed: number | undefined;
    for (const turn of ["the worker", "the next worker"]) {
      killed = await until(() => pidsOf(`HOSTNAME=${name}`, "bin/corral worker").find((pid) => pid !== killed), turn);
      process.kill(killed, "SIGKILL");
    }
    await until(async () => (await podOnNode()).restarts > restarts || sleep(1000), "a new container");
    await release.awaitHealth();
    await act(box, "resume");
    expect([await marksOf(box), (await box.info()).crashes]).toEqual([FILES, 1]);
  });

  test("the replicas are on different nodes", async () => {
    expect((await release.pods("api")).map(({ node }) => node).sort()).toEqual(NODES);
  });
});

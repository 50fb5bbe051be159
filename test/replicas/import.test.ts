import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { makeImage } from "../gate/registry.ts";
import { act, EVERYTHING, FILES, mark, marksOf, tell } from "../state/task.ts";
import { Api, Box } from "../support/api.ts";
import { startServer } from "../support/server.ts";
import { build, run } from "../templates/support.ts";
import { corral, TestCluster } from "./support.ts";

test("an installation moves into a cluster with all that it has, and its home is then not served", async () => {
  const server = await startServer();
  const markPath = join(server.home, "imported.json");
  onTestFinished(() => {
    rmSync(markPath, { force: true });
    return server.stop();
  });
  const old = new Api(server);
  await old.ok("POST", "/volumes", { name: "data", size_mib: 16 });
  await build(old, { name: "tool", steps: [run("echo built > /built")], start_command: "date >/tmp/warm; sleep 999" });
  const image = await makeImage([[{ name: "greeting", content: "hello" }]]);
  await old.ok("PUT", "/images?name=app:1", undefined, { body: await image.ociArchive() });
  const running = await mark(await old.create({ auto_sleep_ms: 0, template: "tool", volumes: [{ name: "data" }] }));
  await running.sh("echo stored > /mnt/data/file");
  const stopped = await mark(await old.create());
  const { snapshot_id } = await act(stopped, "snapshot");
  await act(stopped, "stop");
  const [warmed, { spent_cents }] = [await old.create({ template: "tool" }), await old.account()];
  const warmedAt = await warmed.sh("cat /tmp/warm");
  await warmed.close();

  async function prepare(secretsDir: string, settings: Record<string, string>) {
    const importWith = (changes = {}) =>
      corral(["cluster", "import"], { ...settings, CORRAL_HOME: server.home, ...changes });
    expect(importWith).toThrow(/corral down/);
    await server.signal("SIGTERM");
    expect(() => importWith({ CORRAL_S3_SECRET: "wrong" })).toThrow(/refuses this key/);
    expect(existsSync(markPath)).toBe(false);
    corral(["cluster", "secrets", "--from-home", "--dir", secretsDir], { CORRAL_HOME: server.home });
    importWith();
    // A second run finds nothing to do.
    importWith();
  }
  const cluster = new TestCluster({ prepare, workers: 1 });
  onTestFinished(() => cluster.stop());
  await cluster.start();
  await expect(server.start()).rejects.toThrow(/has been imported/);

  const [api, owner] = [new Api(cluster), new Api(cluster, "ownerKey")];
  expect(cluster.key).toBe(server.key);
  const moved = new Box(api, running.id);
  await expect.poll(() => moved.info(), { timeout: 90_000 }).toMatchObject({ state: "running", crashes: 0 });
  expect([await marksOf(moved), (await tell(moved, 2)).sum]).toEqual([EVERYTHING, 3]);
  expect(await moved.sh("cat /built /mnt/data/file")).toBe("built\nstored");
  const started = new Box(api, stopped.id);
  await act(started, "resume");
  expect(await marksOf(started)).toBe(FILES);
  expect(await marksOf(await api.create({ snapshot: snapshot_id }))).toBe(EVERYTHING);
  expect(await (await api.create({ template: "tool" })).sh("cat /tmp/warm")).toBe(warmedAt);
  expect(await (await api.create({ image: "app:1" })).sh("echo $(</greeting)")).toBe("hello");
  expect((await api.account()).spent_cents).toBeGreaterThanOrEqual(spent_cents);
  expect((await owner.ok("POST", "/ledger/verify")).faults).toEqual([]);

  // The way back: the home still has all that it had.
  await cluster.crash();
  rmSync(markPath);
  await server.start();
  expect(await marksOf(running)).toBe(EVERYTHING);
});

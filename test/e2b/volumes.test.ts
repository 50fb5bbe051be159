import * as e2b from "e2b";
import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";
import { failureOf, inPython, sandboxOf, sh, useE2b } from "./support.ts";

const { Sandbox, Volume } = e2b;
const { server, newKey } = useE2b(useServer({ env: { CORRAL_PRICES_SLICE_MS: "1000" } }));

const live = async (api) => (await api.ok("GET", "/sandboxes")).sandboxes;

test("files go through a porter, which makes way for a create, and then through that sandbox", async () => {
  const { api, apiKey } = await newKey({ max_sandboxes: 1 });
  const volume = await Volume.create("data", { apiKey });
  const written = await volume.writeFile("/a/b/one.txt", "one");
  expect(written).toMatchObject({ path: "/a/b/one.txt", type: "file", size: 3, uid: 1000, gid: 1000 });
  expect(await volume.makeDir("/c", { uid: 7, mode: 0o700 })).toMatchObject({ type: "directory", uid: 7, mode: 0o700 });
  await expect(volume.makeDir("/c")).rejects.toThrow(/409/);
  await expect(volume.makeDir("/x/y")).rejects.toThrow(e2b.VolumePathNotFoundError);
  await expect(volume.writeFile("/a/b/one.txt", "", { force: false })).rejects.toThrow(/409/);
  expect((await volume.list("/", { depth: 2 })).map(({ path }) => path)).toEqual(["/a", "/a/b", "/c"]);
  expect([await live(api), await Sandbox.list({ apiKey }).nextItems()]).toMatchObject([[{ memory_mib: 256 }], []]);

  const [sandbox, ...read] = await Promise.all([
    sandboxOf(e2b, { apiKey, volumeMounts: { "/data": volume } }),
    ...[0, 1, 2].map(() => volume.readFile("a/b/one.txt")),
  ]);
  expect(read).toEqual(["one", "one", "one"]);
  expect((await sandbox.getInfo()).volumeMounts).toEqual([{ name: "data", path: "/data" }]);
  await sh(sandbox, "cd /data; echo -n two >> a/b/one.txt; ln -s a/b in; ln -s /etc out; ln -s .. up; ln -s self self");
  expect(await volume.readFile("/in/one.txt")).toBe("onetwo");
  expect(await volume.getInfo("/out")).toMatchObject({ type: "symlink", target: "/etc" });
  for (const path of ["/out/passwd", "/up/etc/passwd", "/self"]) {
    await expect(volume.readFile(path)).rejects.toThrow(/leads out of the volume/);
    await expect(volume.writeFile(path, "x")).rejects.toThrow(/leads out of the volume/);
  }
  expect(await volume.exists("/../etc/passwd")).toBe(false);
  expect(await volume.updateMetadata("/c", { gid: 0, mode: 0o755 })).toMatchObject({ uid: 7, gid: 0, mode: 0o755 });
  await volume.remove("/a");
  expect(await sh(sandbox, "test -e /data/a || echo gone")).toBe("gone");

  await expect(Volume.destroy(volume.volumeId, { apiKey })).rejects.toThrow(/409/);
  await sandbox.pause();
  await expect(volume.list("/")).rejects.toThrow(/is mounted.*paused/);
  await sandbox.kill();
  expect(await volume.exists("/c")).toBe(true);
  expect(await Volume.destroy(volume.volumeId, { apiKey })).toBe(true);
  expect(await live(api)).toEqual([]);
});

test("a porter that a dead server left is ended by the next", async () => {
  const { api, apiKey } = await newKey();
  const volume = await Volume.create("left", { apiKey });
  await volume.writeFile("/note", "kept");
  await server.crash();
  await server.start();
  expect(await live(api)).toEqual([]);
  expect(await volume.readFile("/note")).toBe("kept");
});

test.concurrent("a token opens its own volume alone, and a porter is billed and leaves", async ({ expect }) => {
  const { api, apiKey } = await newKey();
  const [one, two] = [await Volume.create("one", { apiKey }), await Volume.create("two", { apiKey })];
  await expect(new Volume(two.volumeId, "two", one.token).list("/")).rejects.toThrow(e2b.AuthenticationError);
  await expect(new Volume(two.volumeId, "two", "made.up").list("/")).rejects.toThrow(e2b.AuthenticationError);
  await expect(Volume.connect(one.volumeId)).rejects.toThrow(e2b.VolumeNotFoundError);
  const bytes = new Uint8Array(3_000_000).map((_, at) => at % 251);
  await one.writeFile("/large", bytes);
  expect(Buffer.from(await one.readFile("/large", { format: "bytes" })).equals(bytes)).toBe(true);
  await expect.poll(() => live(api)).toEqual([]);
  expect((await api.history("?action=close"))[0].charged_cents).toBeGreaterThan(0);
});

test.concurrent("a budget that runs out pauses a session, which goes on once it is raised", async (context) => {
  const { expect } = context;
  const { api, apiKey } = await newKey({ max_call_cents: 0.012 });
  const sandbox = await sandboxOf(e2b, { apiKey }, context.onTestFinished);
  const command = await sandbox.commands.run("echo kept > note; while :; do :; done", { background: true });
  const cut = failureOf(command.wait());
  await expect.poll(async () => (await sandbox.getInfo()).state).toBe("paused");
  expect(await cut).toBeInstanceOf(e2b.SandboxError);
  expect((await failureOf(sandbox.commands.run("true"))).message).toMatch(/paused.*max_cost_cents/);
  expect(await sandbox.isRunning()).toBe(false);
  expect((await failureOf(Sandbox.connect(sandbox.sandboxId, { apiKey }))).message).toMatch(/^409.*max_cost_cents/);
  const path = `/sandboxes/${sandbox.sandboxId}`;
  expect((await api.ok("GET", path)).cost_cents).toBeLessThanOrEqual(0.012);

  await new Api(server, "ownerKey").ok("PATCH", `/keys/${api.name}`, { max_call_cents: 5 });
  await api.ok("PATCH", path, { max_cost_cents: 5 });
  await Sandbox.connect(sandbox.sandboxId, { apiKey });
  expect([await sandbox.commands.kill(command.pid), await sh(sandbox, "cat note")]).toEqual([true, "kept"]);
});

test.concurrent("in Python", () => inPython("Volumes"));

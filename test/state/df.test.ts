import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Corral } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";
import { tryBuild } from "../templates/support.ts";
import { act } from "./task.ts";

const MIB = 2 ** 20;
const server = useServer();
const api = new Api(server);
const usageOf = (caller) => caller.ok("GET", "/disk-usage");

test("a key sees only its own, with shared memory counted once, and the owner sees everything", async () => {
  const agent = await api.withNewKey();
  const box = await agent.sandbox();
  await box.sh("head -c 8M /dev/urandom | tee file > /tmp/file");
  await act(box, "pause", { to_disk: true });
  const sizes = async () =>
    Object.fromEntries((await usageOf(agent)).items.map((item) => [item.kind, item.size_bytes]));
  const before = await sizes();
  expect(Math.min(before.sandboxes, before.saved_memory)).toBeGreaterThan(8 * MIB);
  expect(before.sandboxes).toBeLessThan(100 * MIB);

  const { snapshot_id } = await act(box, "snapshot");
  const after = await sizes();
  expect(Object.keys(after)).toEqual(["snapshots", "saved_memory", "sandboxes"]);
  expect(after.snapshots).toBeGreaterThan(before.saved_memory + 8 * MIB);
  expect(after.saved_memory).toBeLessThan(MIB);
  const stranger = new Corral({ url: server.url, apiKey: server.key });
  expect(await stranger.diskUsage()).toEqual({ totalBytes: 0, freeBytes: null, items: [] });

  const { items, free_bytes } = await cliWith(() => ({ CORRAL_HOME: server.home })).json("df");
  expect(items).toContainEqual(expect.objectContaining({ name: snapshot_id, key_name: agent.name }));
  const ofKind = (kind) => items.filter((item) => item.kind === kind);
  expect(ofKind("assets").some((item) => item.size_bytes > 100 * MIB && !item.unused)).toBe(true);
  expect(Math.min(ofKind("database").length, free_bytes)).toBeGreaterThan(0);
  expect(ofKind("other")[0].size_bytes).toBeLessThan(MIB);
  const { stdout } = await cliWith(() => ({ ...server.env, CORRAL_API_KEY: agent.key })).corral(["df"]);
  expect(stdout).toMatch(/^KIND.*\nsnapshots +1 +[\d.]+ MiB.*\nsaved_memory.*\nsandboxes.*\n\n[\d.]+ MiB in all\n$/);
});

test("a trust layer goes only if no record names it, and none is unreadable", async () => {
  const { snapshot_id } = await act(await api.sandbox(), "snapshot");
  const layer = join(server.home, "trust", "0123456789ab");
  const path = join(server.home, "snapshots", snapshot_id, "memory/manifest.json");
  const manifest = JSON.parse(readFileSync(path, "utf8"));
  async function staysWith(text) {
    writeFileSync(path, text);
    mkdirSync(layer, { recursive: true });
    // The end of a build sweeps, and so does its removal.
    await tryBuild(api, { name: "sweep", steps: [{ type: "copy", from: "gone", to: "/" }], files: {} });
    await api.ok("DELETE", "/templates/sweep");
    return existsSync(layer);
  }
  const naming = JSON.stringify({ ...manifest, runtime: { ...manifest.runtime, trustDir: layer } });
  expect([await staysWith(naming), await staysWith("{"), await staysWith(JSON.stringify(manifest))]).toEqual([
    true,
    true,
    false,
  ]);
  expect(existsSync(manifest.runtime.trustDir)).toBe(true);
});

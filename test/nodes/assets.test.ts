import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { requireAssets } from "../../src/server/parts.ts";
import { readRecord } from "../../src/worker/box-record.ts";
import { startBucket, type TestBucket } from "../support/s3.ts";
import { move, startTestNode, TENANT, takeOff } from "./support.ts";

let s3: TestBucket;
beforeAll(async () => {
  s3 = await startBucket();
});
afterAll(() => s3?.stop());

/** Its base image has the usual name, and is a build of its own. The files are a link, which spares a gigabyte. */
async function nodeWithOwnBuild(keepAssets: boolean) {
  const real = requireAssets(loadConfig()).images.base;
  const assetsDir = mkdtempSync(join(tmpdir(), "corral-assets-"));
  const base = join(assetsDir, basename(dirname(real)), "files");
  mkdirSync(dirname(base));
  symlinkSync(real, base);
  writeFileSync(join(dirname(base), "asset.json"), JSON.stringify({ format: 1, created_at: assetsDir }));
  const node = await startTestNode(s3, { keepAssets, assetsDir, assets: { images: { base } } });
  onTestFinished(() => node.end().finally(() => rmSync(assetsDir, { recursive: true })));
  return { ...node, assetsDir, base };
}

test("a sandbox is never put on another build of its base image: that is fetched, or the move is refused", async () => {
  const [a, b, secretive] = await Promise.all([true, true, false].map(nodeWithOwnBuild));
  const id = await a.make();
  await a.run(id, "echo kept >/tmp/memory");
  await move(id, a, b);
  expect(await b.run(id, "cat /tmp/memory")).toBe("kept");
  const { imageDir = "" } = readRecord(join(b.home, "sandboxes", id)) ?? {};
  expect([dirname(dirname(imageDir)), imageDir === b.base]).toEqual([b.assetsDir, false]);
  await move(id, b, a);
  expect(readRecord(join(a.home, "sandboxes", id))?.imageDir).toBe(a.base);

  const other = await secretive.make();
  const refusal = { code: "not_set_up", message: expect.stringContaining("s3.keep_assets") };
  await expect(b.fetch(other, await takeOff(secretive, other), { withMemory: true })).rejects.toMatchObject(refusal);
  expect(readdirSync(join(b.home, "sandboxes"))).not.toContain(other);
});

test("a shipped layer that only one node has is shared when it is found, for its own build of the base", async () => {
  const [a, b] = await Promise.all([true, true].map(nodeWithOwnBuild));
  const key = { tenant: null, step: "greet" };
  const site = await a.make({ isBuild: true });
  await a.run(site, "echo hello >~/greeting");
  await a.worker.commitLayer(site, key);
  const [ofA, ofB] = await Promise.all(
    [a, b].map(({ layers }) => layers.foundationOf({ tenant: TENANT, template: "base" })),
  );
  expect(await b.layers.find(ofA.id, key)).toBeUndefined();

  const layer = await a.layers.find(ofA.id, key);
  expect(await b.layers.find(ofA.id, key)).toEqual({ id: layer?.id, sizeBytes: layer?.sizeBytes, isShared: true });
  expect(await b.run(await b.make({ layerId: layer?.id }), "cat greeting")).toBe("hello");
  expect((await b.report()).layerIds).toEqual(expect.arrayContaining([layer?.id, ofA.id, ofB.id]));
  expect(await b.layers.find(ofB.id, key)).toBeUndefined();
});

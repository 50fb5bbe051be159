/** Restoring on another machine, and from bad files, with assets of a few bytes in place of real ones. */
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gunzipSync, gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { DAY_MS } from "../../src/contract/units.ts";
import { HostedProvider } from "../../src/providers/hosted/provider.ts";
import { insertBuild, remoteBook } from "../../src/sandboxes/index.ts";
import { Vault } from "../../src/secrets/vault.ts";
import { readBackup, writeBackup } from "../../src/server/backup/archive.ts";
import { assetsAmong, partFor } from "../../src/server/backup/assets.ts";
import { isRootless } from "../../src/server/backup/format.ts";
import { restore } from "../../src/server/backup/restore.ts";
import { loadConfig } from "../../src/server/config.ts";
import { hostedServices } from "../../src/server/hosted-services.ts";
import { Store } from "../../src/store/store.ts";
import { needsOf, recordsIn } from "../../src/worker/backup/paths.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { modelledGateway, PRICES } from "../support/gateway.ts";

const [IMAGE, LAYER] = ["image-base-aaaaaaaaaaaa", "layer-bbbbbbbbbbbb"];
const PACKAGES = "files/var/lib/dpkg/status";
const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));

function lay(dir: string, files: Record<string, unknown>): string {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), typeof content === "string" ? content : JSON.stringify(content));
  }
  return dir;
}

/** Made a hundred days ago, with a session, its snapshot, a build and a hosted sandbox. */
async function oldBackup({ withAssets = true, changes = {} } = {}) {
  const [home, assets, startMs] = [temporaryFolder(), temporaryFolder(), Date.now() - 100 * DAY_MS];
  await using model = await modelledGateway({ startMs, policy: { services: ["local", "hosted"] } });
  const create = async (service) =>
    (await model.gateway.create(model.request(), "session", { lifetime_ms: 600_000 }, service)).data.sandbox_id;
  const id = await create("local");
  await create("hosted");
  await model.gateway.changeState(model.request(), "snapshot", id, { retention_ms: DAY_MS });
  await remoteBook(model.store).save({
    ...{ id: "s1", service: "e2b", kind: "sandbox", remoteId: "r1", wanted: "running", state: "running" },
    ...{ deadlineMs: null, network: "", hourMicros: 1, ranMs: 0, runningSinceMs: startMs, createdAtMs: startMs },
  });
  await insertBuild(model.store.db, {
    ...{ id: "bld_1", key_id: model.key.id, name: "b", state: "ready", step: 0, size_bytes: 0, cost_micros: 0 },
    ...{ layer_ids: "[]", product: JSON.stringify({ layerId: `assets:${IMAGE}/files` }), created_at_ms: startMs },
  });
  await model.store.copyTo(join(home, "corral.db"));
  lay(assets, {
    ...{ [`${IMAGE}/${PACKAGES}`]: "as on Monday", [`${IMAGE}/asset.json`]: { format: 1 }, [`${LAYER}/files/a`]: "a" },
    [`${LAYER}/layer.json`]: { format: 1, serial: "1", parentDir: join(assets, IMAGE, "files") },
  });
  const services = [{ env: { file: join(home, "a") } }];
  const box = { format: 1, imageDir: join(assets, LAYER, "files"), volumes: [{ file: join(home, "v") }], services };
  lay(home, { [`sandboxes/${id}/box.json`]: box, "vault.key": "the key" });
  const needed = assetsAmong(assets, recordsIn(home).flatMap(needsOf), withAssets);
  const manifest = {
    ...{ format: 1, corral_version: "1", created_at: new Date(startMs).toISOString(), home, assets_dir: assets },
    ...{ is_rootless: isRootless(), assets: needed, ...changes },
  };
  const ofAssets = withAssets ? needed.map((asset) => partFor(assets, asset)) : [];
  const bytes = await buffer(writeBackup(manifest, [{ name: "home.tar", dir: home, members: ["."] }, ...ofAssets]));
  const file = join(temporaryFolder(), "backup.tgz");
  writeFileSync(file, bytes);
  return { file, bytes, id, assets, services };
}

function machine(files = {}) {
  const assets = lay(temporaryFolder(), files);
  vi.stubEnv("CORRAL_ASSETS_DIR", assets);
  onTestFinished(() => void vi.unstubAllEnvs());
  return loadConfig({ home: temporaryFolder() });
}

async function storeOf({ home }) {
  const store = await Store.open(join(home, "corral.db"));
  onTestFinished(() => store.close());
  return store;
}

test("a machine whose base image differs keeps it, and gets the backup's beside it", async () => {
  const { file, id, services } = await oldBackup();
  const config = machine({ [`${IMAGE}/${PACKAGES}`]: "as on Friday" });
  await restore(config, file);
  const { imageDir, ...box } = readJson(config.home, "sandboxes", id, "box.json");
  expect(imageDir).toBe(join(config.assets_dir, LAYER, "files"));
  expect(box).toMatchObject({ volumes: [{ file: join(config.home, "v") }], services });
  const { parentDir } = readJson(imageDir, "../layer.json");
  expect(readFileSync(join(parentDir, "..", PACKAGES), "utf8")).toBe("as on Monday");
  expect(readFileSync(join(config.assets_dir, IMAGE, PACKAGES), "utf8")).toBe("as on Friday");

  const { db } = await storeOf(config);
  const [[build], [snapshot], [session]] = await Promise.all(
    ["builds", "snapshots", "sandboxes"].map((table) => db.selectFrom(table).selectAll().orderBy("id").execute()),
  );
  expect(JSON.parse(build.product).layerId.replace("assets:", `${config.assets_dir}/`)).toBe(parentDir);
  expect(session).toMatchObject({ id, state_reason: "stopped", left_ms: 600_000 });
  for (const kept of [session, snapshot]) expect(kept.expires_at_ms).toBeGreaterThan(Date.now());
});

test("a backup without assets restores only where they are, and a refusal leaves the home usable", async () => {
  const { file, assets } = await oldBackup({ withAssets: false });
  const config = machine({ [`${IMAGE}/${PACKAGES}`]: "as on Friday" });
  await expect(restore(config, file)).rejects.toThrow(`rests on ${IMAGE}`);
  expect(readdirSync(config.home)).toEqual(["server.lock"]);
  cpSync(assets, config.assets_dir, { recursive: true });
  const elsewhere = lay(temporaryFolder(), { taken: "another key" });
  vi.stubEnv("CORRAL_VAULT_KEY_PATH", join(elsewhere, "taken"));
  await expect(restore(config, file)).rejects.toThrow("another key");
  vi.stubEnv("CORRAL_VAULT_KEY_PATH", join(elsewhere, "free"));
  await restore(config, file);
  expect(readFileSync(join(elsewhere, "free"), "utf8")).toBe("the key");
});

test("a copy has another name at hosted providers and nothing there, unless it takes over", async () => {
  const { file } = await oldBackup();
  const opening = vi.spyOn(HostedProvider, "open");
  onTestFinished(() => opening.mockRestore());
  async function atProviders(config) {
    const parts = { store: await storeOf(config), vault: new Vault(Buffer.alloc(32)), log: {}, flatPrices: PRICES };
    const { provider } = new Map(await hostedServices(config, parts)).get("e2b");
    return { prefix: opening.mock.lastCall[0].prefix, ids: await provider.ids() };
  }
  const [original, copy, heir] = [machine(), machine(), machine()];
  await restore(copy, file);
  await restore(heir, file, { takesOver: true });
  const { prefix } = await atProviders(original);
  expect(await atProviders(copy)).toEqual({ prefix: expect.not.stringContaining(prefix), ids: [] });
  expect(await atProviders(heir)).toEqual({ prefix, ids: ["s1"] });
});

test("a file that is damaged, newer or of another kind of server is refused before anything is written", async () => {
  const config = machine();
  const { bytes, file } = await oldBackup();
  const tar = gunzipSync(bytes);
  const read = (content: Buffer) => readBackup([content]).catch(({ code }) => code);
  const whole = await read(bytes);
  const places = fc.nat({ max: bytes.length - 1 });
  await fc.assert(
    fc.asyncProperty(places, fc.integer({ min: 1, max: 255 }), async (at, bits) => {
      expect(await read(bytes.subarray(0, at))).toBe("invalid_backup");
      // A few bytes of gzip's header mean nothing.
      expect([whole, "invalid_backup"]).toContainEqual(
        await read(Buffer.from(bytes).fill(bytes[at] ^ bits, at, at + 1)),
      );
    }),
    { seed: 1, numRuns: 30 },
  );
  tar.write("THE", tar.indexOf("the key"));
  writeFileSync(file, gzipSync(tar));
  await expect(restore(config, file)).rejects.toThrow("checksums do not match");
  await expect(restore(config, (await oldBackup({ changes: { format: 2 } })).file)).rejects.toThrow("Upgrade Corral");
  const otherKind = await oldBackup({ changes: { is_rootless: !isRootless() } });
  await expect(restore(config, otherKind.file)).rejects.toThrow("only such a one");
  await expect(restore(config, config.assets_dir)).rejects.toThrow("not a regular file");
  expect([readdirSync(config.home), readdirSync(config.assets_dir)]).toEqual([["server.lock"], []]);
});

/** On an assets folder of its own, whose assets are empty: no sandbox is started. */
import { existsSync, mkdirSync, readdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { findAssets, setup } from "../../src/server/setup/index.ts";
import { SharedAssets } from "../../src/worker/space/shared-assets.ts";
import { cliWith } from "../cli/support.ts";
import { Api } from "../support/api.ts";
import { useFolder } from "../support/decoys.ts";
import { startServer } from "../support/server.ts";

const folder = useFolder();
const assetsDir = join(folder, "assets");

function fake(name: string, manifest = "asset.json", isOld = true) {
  mkdirSync(join(assetsDir, name, "files"), { recursive: true });
  writeFileSync(join(assetsDir, name, manifest), '{"format":1}');
  if (isOld) utimesSync(join(assetsDir, name), 0, 0);
  return name;
}

test("a prune deletes only the old assets that no home needs", async () => {
  const config = await loadConfig();
  await setup(config);
  const current = JSON.stringify(findAssets(config))
    .match(/[\w-]+-[0-9a-f]{12}(?=\/files)/g)
    .map((name) => fake(name));
  const unused = [fake(".draft-dead"), fake("init-000000000001"), fake("layer-000000000002", "layer.json")];
  const spared = [fake("init-000000000003", "asset.json", false), fake("mine-000000000004", "notes"), "homes"];
  const [others, otherHome] = [fake("image-base-000000000005"), join(folder, "other")];
  mkdirSync(otherHome);
  new SharedAssets({ home: otherHome, assetsDir }).register([others], true);

  const server = await startServer({ env: { CORRAL_ASSETS_DIR: assetsDir } });
  onTestFinished(() => server.stop());
  const owner = new Api(server, "ownerKey");
  const { items } = await owner.ok("GET", "/disk-usage");
  expect(items.filter((item) => item.unused).map(({ name }) => name)).toEqual(unused);
  expect(await new Api(server).call("POST", "/disk-usage/prune")).toMatchObject({ error: "forbidden" });

  const damaged = join(assetsDir, "homes", "damaged.json");
  writeFileSync(damaged, "{");
  expect((await owner.call("POST", "/disk-usage/prune")).message).toContain(damaged);
  expect(existsSync(join(assetsDir, unused[0]))).toBe(true);
  rmSync(damaged);

  await cliWith(() => ({ CORRAL_HOME: server.home })).json("df", "--prune");
  expect(readdirSync(assetsDir).sort()).toEqual([...current, ...spared, others].sort());
  rmSync(otherHome, { recursive: true });
  await owner.ok("POST", "/disk-usage/prune");
  expect(readdirSync(assetsDir).sort()).toEqual([...current, ...spared].sort());
  expect(readdirSync(join(assetsDir, "homes"))).toHaveLength(1);
}, 120_000);

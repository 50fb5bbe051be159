import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { ticketFile } from "../../src/contract/local.ts";
import { MIB } from "../../src/contract/units.ts";
import { Corral } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { makeImage } from "../gate/registry.ts";
import { Api, Box } from "../support/api.ts";
import { cgroupName } from "../support/leftovers.ts";
import { TestServer, until, useServer } from "../support/server.ts";
import { build, run } from "../templates/support.ts";

const server = useServer();
const [api, owner] = [new Api(server), new Api(server, "ownerKey")];
const folder = mkdtempSync(join(tmpdir(), "corral-test-"));
afterAll(() => rmSync(folder, { recursive: true }));
const SMALL = { memory_mib: 256, auto_sleep_ms: 0 };

test("a running installation is restored into an empty home, beside itself", async () => {
  writeFileSync(join(server.home, "config.toml"), "[prices]\nexec_cents = 7\n");
  await owner.ok("PUT", "/secrets/TOKEN", { value: "a-sealed-value", hosts: ["example.com"] });
  await api.ok("POST", "/volumes", { name: "work", size_mib: 64 });
  await build(api, { name: "mine", steps: [run("rm -r /etc/skel; mkdir /etc/skel; echo built > /opt/note", "root")] });
  const image = await makeImage([[{ name: "in-image", content: "loaded" }]]);
  const { images } = new Corral({ url: server.url, apiKey: server.key });
  const loaded = await images.load(await image.dockerArchive("example.com/mine:1"));
  const running = await api.sandbox({ ...SMALL, template: "mine", volumes: [{ name: "work" }], secrets: ["TOKEN"] });
  await running.start("sleep 1234");
  await running.sh("echo home > note; echo system | sudo tee /etc/note; echo volume > /mnt/work/note; touch /tmp/gone");
  const paused = await api.sandbox(SMALL);
  await paused.start("sleep 4321");
  await paused.sh("echo memory > /tmp/note");
  await api.ok("POST", `${paused.path}/snapshot`, { name: "monday" });
  await api.ok("POST", `${paused.path}/pause`, {});

  const file = join(folder, "all.tgz");
  await cliWith(() => server.env).json("backup", file, "--no-assets");
  await running.sh("echo later > note");
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(statSync(file).size).toBeLessThan(20 * MIB);
  execFileSync("sh", ["-c", "tar xzf all.tgz && sha256sum --quiet -c SHA256SUMS"], { cwd: folder });
  const packed = execFileSync("sh", ["-c", "cat home.tar/* | tar xO --wildcards '*/box.json'"], { cwd: folder });
  expect(String(packed)).toContain('"imageDir"');
  expect(String(packed)).not.toContain(cgroupName(server.home));

  const copy = new TestServer();
  copy.home = mkdtempSync(join(tmpdir(), "corral-test-"));
  onTestFinished(() => copy.stop());
  const cli = cliWith(() => ({ CORRAL_HOME: copy.home }));
  expect((await cli.json("restore", file)).sandboxes).toEqual({ paused: 1, stopped: 1, one_off: 0, hosted: 0 });
  expect((await cli.corral(["restore", file])).stderr).toContain("is not empty");
  const disk = statSync(join(copy.home, "sandboxes", running.id, "disk.img"));
  expect(disk.blocks * 512).toBeLessThan(disk.size / 100);
  const naming = ["-c", `grep -rl --include='*.json' ${server.home} . || true`];
  expect(String(execFileSync("sh", naming, { cwd: copy.home }))).toBe("");
  await copy.start();

  const again = new Api(copy);
  const [stopped, stillPaused] = [new Box(again, running.id), new Box(again, paused.id)];
  expect([copy.key, copy.ownerKey]).toEqual([server.key, server.ownerKey]);
  expect(readFileSync(join(copy.home, "config.toml"), "utf8")).toContain("exec_cents");
  expect(await stopped.info()).toMatchObject({ state: "stopped", memory: "none", crashes: 0 });
  expect(await stillPaused.info()).toMatchObject({ state: "paused", memory: "on_disk" });
  expect(await again.account()).toMatchObject({ held_cents: 0 });
  expect(await new Api(copy, "ownerKey").history("?action=backup")).toMatchObject([{ outcome: "ok" }]);
  await again.ok("POST", `${stopped.path}/start`, {});
  const reading = "cat note /etc/note /mnt/work/note /opt/note; ls -A /etc/skel; test ! -e /tmp/gone; echo $TOKEN";
  expect(await stopped.sh(reading)).toMatch(/^home\nsystem\nvolume\nbuilt\ncorral_secret_\w+$/);
  await again.ok("POST", `${stillPaused.path}/resume`, {});
  const fromSnapshot = await again.create({ snapshot: "monday" });
  for (const box of [stillPaused, fromSnapshot])
    expect(await box.sh("cat /tmp/note; pgrep -cx sleep")).toBe("memory\n1");
  expect(await (await again.create({ ...SMALL, template: "mine" })).sh("cat /opt/note")).toBe("built");
  expect(String(await (await again.create({ ...SMALL, image: loaded.name })).read("/in-image"))).toBe("loaded");
  expect(await new Api(copy, "ownerKey").ok("POST", "/ledger/verify")).toMatchObject({ balanced: true });
  expect(copy.log).not.toMatch(/"level":[45]0,(?!.*price)/);
  await copy.stop();

  expect(await running.sh("cat note; pgrep -cx sleep")).toBe("later\n1");
  await api.ok("POST", `${paused.path}/resume`, {});
  expect(await paused.sh("pgrep -cx sleep")).toBe("1");
  for (const box of [running, paused]) expect(await box.info()).toMatchObject({ crashes: 0 });
  await until(() => readdirSync(join(server.home, "trash")).length === 0, "the staged copy to go");
});

test("no API key alone opens a backup, and one that is abandoned leaves nothing", async () => {
  const ticket = "0".repeat(32);
  expect(await owner.call("POST", "/backup", { ticket })).toMatchObject({ status: 403, error: "forbidden" });
  writeFileSync(join(server.home, ticketFile(ticket)), "");
  expect(await api.call("POST", "/backup", { ticket })).toMatchObject({ status: 403, error: "forbidden" });
  const reply = await owner.raw("POST", "/backup", { body: JSON.stringify({ ticket }) });
  expect(reply.status).toBe(200);
  expect(existsSync(join(server.home, ticketFile(ticket)))).toBe(false);
  await reply.body.cancel();
  await until(async () => (await owner.history("?action=backup"))[0].outcome !== "running", "the call to end");
  expect(readdirSync(join(server.home, "trash"))).toEqual([]);
});

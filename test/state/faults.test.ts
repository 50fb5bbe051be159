import { execFileSync } from "node:child_process";
import {
  appendFileSync,
  closeSync,
  copyFileSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  statfsSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/server/config.ts";
import { findAssets } from "../../src/server/setup/index.ts";
import { Api, Box } from "../support/api.ts";
import { useFolder } from "../support/decoys.ts";
import { cgroupOf, isFrozen } from "../support/machine.ts";
import { startServer, until, useServer } from "../support/server.ts";
import { act, EVERYTHING, FILES, mark, marksOf, tell } from "./task.ts";

const server = useServer();
const api = new Api(server);
const scratch = useFolder();
const pathIn = (box, name) => join(box.api.server.home, "sandboxes", box.id, name);

test("with a deleted file held open it stays frozen, names the file, and loses nothing", async () => {
  const box = await mark(await api.sandbox());
  await box.start("exec 3>held.txt; rm held.txt; touch /tmp/ready; exec sleep 600");
  await box.sh("until [ -e /tmp/ready ]; do sleep 0.05; done");
  const message = expect.stringContaining("held.txt");
  expect(await api.call("POST", `${box.path}/fork`)).toMatchObject({ error: "save_failed", message });
  expect(await act(box, "pause", { to_disk: true })).toMatchObject({ memory: "resident", save_failure: message });
  await until(() => isFrozen(server.home, box.id), "the freeze");
  expect((await api.ok("GET", "/sandboxes")).sandboxes).toHaveLength(1);
  await act(box, "resume");
  expect(await marksOf(box)).toBe(EVERYTHING);
  await box.sh("pkill -x sleep");
  expect(await act(box, "pause", { to_disk: true })).toMatchObject({ memory: "on_disk", save_failure: null });
});

test("a damaged memory image falls back to the files, and says so", async () => {
  const box = await mark(await api.sandbox());
  await act(box, "pause", { to_disk: true });
  const pages = openSync(pathIn(box, "memory/pages.img"), "r+");
  writeSync(pages, "damage", 100_000);
  closeSync(pages);
  expect(await act(box, "resume")).toMatchObject({ crashes: 1, last_crash: "its saved memory is damaged" });
  expect(await marksOf(box)).toBe(FILES);
});

test("so does one from another version of the runtime", async () => {
  const box = await mark(await api.sandbox());
  await act(box, "pause", { to_disk: true });
  const CORRAL_RUNSC_PATH = join(scratch, "runsc");
  copyFileSync(findAssets(loadConfig()).runscPath, CORRAL_RUNSC_PATH);
  appendFileSync(CORRAL_RUNSC_PATH, "another build");
  await server.restart({ CORRAL_RUNSC_PATH });
  expect((await act(box, "resume")).last_crash).toContain("another version of the runtime");
  expect(await marksOf(box)).toBe(FILES);
  await box.close();
  await server.restart();
});

test("with another release of runsc, and a slow one, a fork works, and its first child is frozen until the last is up", async () => {
  const [CORRAL_RUNSC_PATH, first, hold, log] = ["newer", "first", "hold", "log"].map((name) => join(scratch, name));
  const script = `#!/bin/sh
echo "$@" >> ${log}
case "$*" in
  --version) echo runsc version release-20990101.0; exit ;;
  *" checkpoint "*) sleep 0.7 ;;
  *" restore "*) mkdir ${first} || while [ -e ${hold} ]; do sleep 0.05; done ;;
esac
exec ${findAssets(loadConfig()).runscPath} "$@"`;
  writeFileSync(CORRAL_RUNSC_PATH, script, { mode: 0o755 });
  writeFileSync(hold, "");
  await server.restart({ CORRAL_RUNSC_PATH });
  onTestFinished(() => server.restart());
  const parent = await mark(await api.sandbox());
  const ids = () => readdirSync(join(server.home, "sandboxes"));
  const before = ids();
  const forking = act(parent, "fork", { count: 2 });
  const early = await until(() => ids().find((id) => !before.includes(id)), "the first child");
  await until(() => isFrozen(server.home, early), "its freeze", 20_000);
  rmSync(hold);
  const family = [parent, ...(await forking).sandboxes.map(({ sandbox_id }) => new Box(api, sandbox_id))];
  expect(isFrozen(server.home, early)).toBe(false);
  expect(await Promise.all(family.map(marksOf))).toEqual(Array(3).fill(EVERYTHING));
  expect(readFileSync(log, "utf8")).toMatch(/ pause .* checkpoint .* resume /s);
  for (const box of family) await box.close();
});

test("the server killed at any stage of a save loses nothing", async () => {
  const box = await mark(await api.sandbox());
  await box.sh("head -c 60M /dev/urandom > /tmp/ballast");
  const hasCopy = () =>
    readdirSync(join(server.home, "snapshots")).some((name) =>
      existsSync(join(server.home, "snapshots", name, "disk.img")),
    );
  const has = (name) => () => existsSync(pathIn(box, name));
  const stages = [
    ["pause", has("held-still")],
    ["pause", has("memory.new/pages.img")],
    ["pause", has("memory.new/manifest.json")],
    ["pause", has("memory")],
    ["snapshot", has("memory.new/pages.img")],
    ["snapshot", hasCopy],
  ];
  for (const [index, [action, isReached]] of stages.entries()) {
    let isOver = false;
    const call = api.call("POST", `${box.path}/${action}`, action === "pause" ? { to_disk: true } : {});
    call.catch(() => {}).finally(() => (isOver = true));
    while (!isReached() && !isOver) await sleep(1);
    await server.crash();
    await server.start();
    await act(box, "resume");
    expect((await tell(box, 1)).sum, `stage ${index}`).toBe(index + 2);
  }
  expect([await marksOf(box), (await box.info()).crashes]).toEqual([EVERYTHING, 0]);
  const { snapshots } = await api.ok("GET", "/snapshots");
  expect(readdirSync(join(server.home, "snapshots"))).toHaveLength(snapshots.length);
});

test("a disk that is full, or fills in the middle of a save, loses nothing", async () => {
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=400m", "tmpfs", scratch]);
  onTestFinished(() => void execFileSync("umount", ["--lazy", scratch]));
  const small = await startServer({
    under: scratch,
    env: { CORRAL_LIMITS_MIN_FREE_DISK_MIB: "0" },
  });
  onTestFinished(() => small.stop());
  const box = await mark(await new Api(small).sandbox({ disk_mib: 64 }));
  await box.sh("head -c 150M /dev/urandom > /tmp/ballast");
  const filler = join(scratch, "filler");
  const fill = () =>
    execFileSync("fallocate", ["-l", String(statfsSync(scratch).bavail * 4096 - 40 * 2 ** 20), filler]);

  const saving = act(box, "pause", { to_disk: true });
  while (!existsSync(pathIn(box, "memory.new"))) await sleep(1);
  // Or the save would race the filler for the same room.
  const cgroup = cgroupOf(small.home, box.id);
  cgroup.setFrozen(true);
  fill();
  cgroup.setFrozen(false);
  expect(await saving).toMatchObject({ memory: "resident", save_failure: expect.stringContaining("no room") });
  expect(await box.api.call("POST", `${box.path}/snapshot`)).toMatchObject({ error: "disk_full" });
  rmSync(filler);
  await act(box, "resume");
  expect([await marksOf(box), (await tell(box, 1)).sum]).toEqual([EVERYTHING, 2]);
});

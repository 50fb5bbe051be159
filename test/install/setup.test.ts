import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, dirname, join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { launcherPath } from "../../src/server/elevate.ts";
import { findAssets } from "../../src/server/setup/index.ts";
import { run, start, temporaryFolder } from "./programs.ts";

const defaults = { ...ConfigSchema.parse({}), home: "/nonexistent" };
const installed = findAssets(defaults);
if (!installed) throw new Error("This machine is not set up. Run scripts/test.");
const SETUP = [process.execPath, launcherPath, "setup"];

let folder: string;
let assetsDir: string;
let env: Record<string, string>;

beforeEach(() => {
  folder = temporaryFolder();
  assetsDir = join(folder, "assets");
  env = { CORRAL_HOME: join(folder, "home"), CORRAL_ASSETS_DIR: assetsDir, CORRAL_RUNSC_PATH: installed.runscPath };
});

afterEach(() => rmSync(folder, { recursive: true }));

/** Saves building the image again. */
const borrowImage = () => {
  const asset = dirname(installed.images.base);
  mkdirSync(assetsDir, { recursive: true });
  symlinkSync(asset, join(assetsDir, basename(asset)));
};

async function startMirror(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  return { server, url: `http://me:hunter2@127.0.0.1:${(server.address() as AddressInfo).port}/debian` };
}

function processesMentioning(text: string): string[] {
  return readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(text);
    } catch {
      return false;
    }
  });
}

test("kill -9 during the image's build leaves nothing running, and concurrent runs then finish the job once", async () => {
  const mirror = await startMirror(() => {});
  const first = start(SETUP, { env: { ...env, CORRAL_DEBIAN_MIRROR: mirror.url } });
  await Promise.race([once(mirror.server, "request"), first.done]);
  expect(processesMentioning(assetsDir)).not.toEqual([]);
  first.child.kill("SIGKILL");
  expect((await first.done).stderr).toMatch(/This will install:.*the base image.*Building the base image/s);
  await expect.poll(() => processesMentioning(assetsDir), { timeout: 10_000 }).toEqual([]);
  expect(readFileSync("/proc/mounts", "utf8")).not.toContain(assetsDir);
  expect(statSync(assetsDir).mode & 0o777).toBe(0o700);
  const config = { ...defaults, assets_dir: assetsDir, runsc_path: installed.runscPath };
  expect(findAssets(config)).toBeUndefined();

  borrowImage();
  rmSync(join(assetsDir, basename(dirname(installed.guestDir))), { recursive: true });
  const outcomes = await Promise.all([1, 2, 3].map(() => run(SETUP, { env })));
  expect(outcomes).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  expect(outcomes.filter(({ stderr }) => stderr.includes("This will install"))).toHaveLength(1);
  expect(readdirSync(findAssets(config)?.guestDir ?? "")).toEqual(["init"]);
  expect(readdirSync(assetsDir)).not.toContain(".scratch");
});

test("an unsigned mirror is refused, with the cause and without its password", async () => {
  const mirror = await startMirror((request, reply) => {
    reply.statusCode = request.url?.endsWith("/Release") ? 200 : 404;
    reply.end("Suite: trixie\nCodename: trixie\n");
  });
  const { code, stderr } = await run(SETUP, { env: { ...env, CORRAL_DEBIAN_MIRROR: mirror.url } });
  expect(code).not.toBe(0);
  expect(stderr).toMatch(/is not signed.*debian_mirror/s);
  expect(stderr).not.toContain("hunter2");
  expect(readdirSync(assetsDir).filter((name) => !/^(init|keeper)-/.test(name))).toEqual([]);
});

test("once set up, it needs no network", async () => {
  const outcome = await run(["unshare", "--net", ...SETUP, "base"], { env: { CORRAL_HOME: folder } });
  expect(outcome).toMatchObject({ code: 0, stderr: expect.not.stringContaining("will install") });
});

test("an unknown template and an unusable runsc are named before anything is installed", async () => {
  expect((await run([...SETUP, "fortran"], { env })).stderr).toContain('no template "fortran". Choose from: base');
  const { stderr } = await run(SETUP, { env: { ...env, CORRAL_RUNSC_PATH: "/bin/true" } });
  expect(stderr).toContain("runsc_path names /bin/true, which lacks the flags");
  expect(readdirSync(folder)).not.toContain("assets");
});

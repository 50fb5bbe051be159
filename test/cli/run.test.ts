import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { sequence, sha256 } from "../support/bytes.ts";
import { useServer, WITH_POOL } from "../support/server.ts";
import { cliWith } from "./support.ts";

const server = useServer({ env: WITH_POOL });
const { start, corral, script } = cliWith(() => server.env);
const connection = () => ({ url: server.url, apiKey: server.key });
const RECEIPT = String.raw`corral: charged [\d.]+ cents for [\d.]+ s \(sandbox \w+, transaction \S+\)\n`;

// However a run ends, its sandbox ends with it.
afterEach(async () => expect(await Sandbox.list(connection())).toEqual([]));

test("gives the command's output and exit code, and one line of receipt", async () => {
  const { code, stdout, stderr } = await corral(["run", "--", "sh", "-c", "echo out; printf err >&2; exit 3"]);
  expect([code, stdout]).toEqual([3, "out\n"]);
  expect(stderr).toMatch(new RegExp(`^err\n${RECEIPT}$`));
});

test("passes arguments as they are, and a lone line to bash", async () => {
  expect((await corral(["run", "printf", "%s|", "--json", "a b", "$HOME", ""])).stdout).toBe("--json|a b|$HOME||");
  expect(await corral(["run", "-q", "echo $HOME | rev"])).toMatchObject({ stdout: "resu/emoh/\n", stderr: "" });
  expect((await corral(["run", "no-such-program"])).code).toBe(127);
  expect((await corral(["run", "kill -TERM $$"])).code).toBe(143);
});

test("applies its flags", async () => {
  const flags = "--cwd /tmp -u root -e A=b=c -e MINE --vcpus 1 --memory-mib 512 --max-cost-cents 2.5 --metadata k=v";
  const { stdout } = await corral(["run", ...flags.split(" "), "echo $PWD $(whoami) $A $MINE"], { env: { MINE: "1" } });
  expect(stdout).toBe("/tmp root b=c 1\n");
  const [info] = await Sandbox.list({ ...connection(), state: "all", limit: 1 });
  expect(info).toMatchObject({ vcpus: 1, memoryMib: 512, maxCostCents: 2.5, metadata: { k: "v" } });
});

test("pipes binary data through exactly", async () => {
  const stdin = randomBytes(24 * 2 ** 20);
  const { code, bytes } = await corral(["run", "cat"], { stdin });
  expect([code, sha256(bytes)]).toEqual([0, sha256(stdin)]);
});

test("does not wait on a stdin that is silent, endless or declined", async () => {
  expect(await corral(["run", "echo", "hi"], { stdin: null })).toMatchObject({ code: 0, stdout: "hi\n" });
  expect(await script("yes | corral run -q head -n 1")).toMatchObject({ code: 0, stdout: "y\n", stderr: "" });
  expect((await script("{ corral run -n cat; echo left; cat; }", { stdin: "mine" })).stdout).toBe("left\nmine");
});

test("talks back and forth over pipes", async () => {
  const { child, printed, done } = start(["run", "cat"], { stdin: null });
  child.stdin.write("ping\n");
  await printed("ping\n");
  child.stdin.end("pong\n");
  expect(await done).toMatchObject({ code: 0, stdout: "ping\npong\n" });
});

test("loses nothing to a slow reader, and ends when the reader goes", async () => {
  expect((await script("corral run seq 3000000 | { sleep 2; sha256sum; }")).stdout).toContain(sha256(sequence(3e6)));
  const { code, stdout, stderr } = await script("set -o pipefail; corral run yes | head -n 1");
  expect([code, stdout]).toEqual([141, "y\n"]);
  expect(stderr).toMatch(new RegExp(`^${RECEIPT}$`));
});

test("says which limit cut the command short", async () => {
  const late = await corral(["run", "--timeout", "300ms", "sleep", "100"]);
  expect([late.code, late.stderr]).toEqual([124, expect.stringMatching(/^corral: .*time/i)]);
  const expired = await corral(["run", "--lifetime", "4s", "sleep", "100"]);
  expect(expired.code).not.toBe(0);
  expect(expired.stderr).toMatch(new RegExp(`^corral: .+\n${RECEIPT}$`));
});

test.each([
  [["--max-cost-cents", "0"], "[over_max]"],
  [["--cwd", "/missing"], "[file_not_found]"],
  [["--user", "nobody-at-all"], "[unknown_user]"],
])("exits 125 when %j is refused", async (flags, reason) => {
  expect(await corral(["run", ...flags, "true"])).toMatchObject({ code: 125, stderr: expect.stringContaining(reason) });
});

test.each(["SIGINT", "SIGTERM", "SIGHUP"] as const)("forwards %s", async (signal) => {
  // The child says when it is ready: a signal that came before the fork would miss it.
  const command = `trap 'echo caught; exit 7' ${signal}; sh -c 'echo ready; exec sleep 100'`;
  const { child, printed, done } = start(["run", command]);
  await printed("ready");
  child.kill(signal);
  expect(await done).toMatchObject({ code: 7, stdout: "ready\ncaught\n" });
});

test("a second Ctrl-C ends a command that survives the first", async () => {
  const { child, printed, done } = start(["run", "trap 'echo caught' INT; echo ready; while :; do sleep 1; done"]);
  await printed("ready");
  child.kill("SIGINT");
  await printed("caught");
  child.kill("SIGINT");
  expect((await done).code).toBe(130);
});

test("SIGTERM ends it even when the command ignores that and nobody reads", async () => {
  const { child, printed } = start(["run", "trap '' TERM; echo ready; sleep 1; yes"]);
  await printed("ready");
  child.stdout.pause();
  child.kill("SIGTERM");
  await expect.poll(() => child.exitCode).toBe(143);
});

test("copies files and folders in, and results out", async () => {
  const cwd = temporaryFolder();
  fs.mkdirSync(join(cwd, "project"));
  fs.writeFileSync(join(cwd, "project/build"), "mkdir out; cat data /tmp/renamed > out/all; echo ok > log", {
    mode: 0o755,
  });
  fs.writeFileSync(join(cwd, "data"), "x");
  const flags =
    "--cwd work --copy-in project --copy-in data --copy-in data:/tmp/renamed --copy-out out --copy-out log:l";
  expect((await corral(["run", ...flags.split(" "), "sh", "project/build"], { cwd })).code).toBe(0);
  expect(["out/all", "l"].map((name) => fs.readFileSync(join(cwd, name), "utf8"))).toEqual(["xx", "ok\n"]);
});

test("a missing result fails a good run, and a failed run still brings its results", async () => {
  const cwd = temporaryFolder();
  const copy = ["--copy-out", "missing", "--copy-out", "log"];
  expect(await corral(["run", ...copy, "true"], { cwd })).toMatchObject({ code: 125 });
  expect(await corral(["run", ...copy, "touch log; exit 2"], { cwd })).toMatchObject({ code: 2 });
  expect(fs.readdirSync(cwd)).toEqual(["log"]);
});

test("--json gives the result and the receipt as one object", async () => {
  const { code, stdout, stderr } = await corral(["run", "--json", "cat; exit 2"], { stdin: "in" });
  expect([code, stderr]).toEqual([2, ""]);
  const result = JSON.parse(stdout);
  const info = await (await Sandbox.connect(result.sandbox_id, connection())).info();
  expect(result).toMatchObject({ stdout: "in", exit_code: 2, timed_out: false, charged_cents: info.costCents });
});

/** With no CORRAL_URL, the CLI and the SDK find the server of CORRAL_HOME, and start it if need be. */
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { CredentialsFile, ServerFile } from "../../src/contract/local.ts";
import { Sandbox } from "../../src/sdk/node.ts";
import { standIn } from "../sdk/support.ts";
import { cliWith, launch, ROOT } from "./support.ts";

let home: string;
const variables = () => ({ CORRAL_HOME: home, CORRAL_PORT: "0", CORRAL_POOL_SIZE: "0" });
const { corral, script, json } = cliWith(variables);
const read = <T>(name: string): T => JSON.parse(readFileSync(join(home, name), "utf8"));

beforeEach(() => {
  home = mkdtempSync(join(tmpdir(), "corral-test-"));
});
afterEach(async () => {
  vi.unstubAllEnvs();
  const { code, stderr } = await corral(["down", "--all"]);
  expect(code, stderr).toBe(0);
  expect(existsSync(join(home, "server.json"))).toBe(false);
  rmSync(home, { recursive: true });
});

test("several first runs at once share one server", async () => {
  const runs = await Promise.all([1, 2, 3].map((n) => corral(["run", "echo", `${n}`])));
  expect(runs).toMatchObject([1, 2, 3].map((n) => ({ code: 0, stdout: `${n}\n` })));
  expect((await json("ls", "--all")).sandboxes).toHaveLength(3);
  expect(await json("up")).toMatchObject({ instance: read<ServerFile>("server.json").instance });
});

test("down keeps sandboxes for the next server, and --all does not", async () => {
  const { sandbox_id: id } = await json("create");
  expect(await json("down")).toEqual({ stopped: true });
  expect(await json("down")).toEqual({ stopped: false });
  expect((await corral(["exec", id, "echo", "alive"])).stdout).toBe("alive\n");
  await json("down", "--all");
  expect((await json("ls")).sandboxes).toEqual([]);
});

test("env prints variables that a shell can use", async () => {
  const { stdout } = await script('eval "$(corral env)"; env | grep -E "^(E2B_|CORRAL_(URL|API))"; corral account');
  const [{ url }, keys] = [read<ServerFile>("server.json"), read<CredentialsFile>("credentials.json")];
  const expected = {
    CORRAL_URL: url,
    CORRAL_API_KEY: keys.default,
    E2B_API_URL: url,
    E2B_SANDBOX_URL: url,
    E2B_VOLUME_API_URL: url,
    E2B_DOMAIN: new URL((await (await fetch(`${url}/api/v1/health`)).json()).previews_url).host,
    E2B_API_KEY: `e2b_${keys.default.slice(-40)}`,
  };
  for (const [name, value] of Object.entries(expected)) expect(stdout).toContain(`${name}=${value}\n`);
  expect(stdout).toMatch(/Key +default/);
  expect(await json("env")).toEqual(expected);
  expect((await json("env", "--owner")).CORRAL_API_KEY).toBe(keys.owner);
});

test("a server file left behind leads to a new server, even if another has the port", async () => {
  const { url } = await standIn((_, response) => response.writeHead(421).end());
  writeFileSync(join(home, "server.json"), JSON.stringify({ format: 1, url, pid: process.pid, instance: "gone" }));
  const { stderr } = await corral(["account"], { env: { CORRAL_API_KEY: `corral_${"0".repeat(40)}` } });
  expect(stderr).toContain("[unauthorized]");
  expect(read<ServerFile>("server.json").url).not.toBe(url);
});

test("a server that cannot start says why", async () => {
  const { code, stderr } = await corral(["run", "true"], { env: { CORRAL_PORT: "many" } });
  expect([code, stderr]).toEqual([125, expect.stringMatching(/CORRAL_PORT.*\[invalid_config\]\n$/s)]);
});

test("the SDK starts the server again under a live handle, even for a streamed upload", async () => {
  for (const [name, value] of Object.entries({ ...variables(), CORRAL_URL: "", CORRAL_API_KEY: "" })) {
    vi.stubEnv(name, value);
  }
  await using sandbox = await Sandbox.create();
  await json("down");
  await sandbox.files.write("note", new Blob(["streamed"]));
  expect(await sandbox.files.readText("note")).toBe("streamed");
});

test("a program that uses the package exits by itself", async () => {
  const program = `import { Sandbox } from "corral";
    const sandbox = await Sandbox.create();
    await sandbox.exec("echo hi", { onStdout: (text) => process.stdout.write(text) });
    await sandbox.close();`;
  const { child, done } = launch(process.execPath, ["--input-type=module", "-e", program], {
    env: variables(),
    cwd: ROOT,
  });
  await expect.poll(() => child.exitCode, { timeout: 90_000 }).toBe(0);
  expect((await done).stdout).toBe("hi\n");
});

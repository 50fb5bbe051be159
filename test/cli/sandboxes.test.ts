import * as fs from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Sandbox } from "../../src/sdk/node.ts";
import { countRunning, temporaryFolder } from "../sdk/support.ts";
import { EVERY_BYTE } from "../support/bytes.ts";
import { useServer } from "../support/server.ts";
import { cliWith } from "./support.ts";

const server = useServer();
const { start, corral, script, json } = cliWith(() => server.env);

let sandbox: Sandbox;
beforeEach(async () => {
  sandbox = await Sandbox.create({ url: server.url, apiKey: server.key });
});
afterEach(() => sandbox.close());

test("create, exec, ls and kill", async () => {
  const id = (await corral(["create", "--env", "WORD=kept", "--lifetime", "10m"])).stdout.trim();
  await corral(["exec", id, "echo $WORD > /tmp/note"]);
  expect(await corral(["exec", id, "--cwd", "/tmp", "--", "cat", "note"])).toMatchObject({ code: 0, stdout: "kept\n" });
  expect((await corral(["exec", "--cwd", "/tmp", id, "ls", "-d", "note"])).stdout).toBe("note\n");
  expect((await corral(["ls"])).stdout).toMatch(new RegExp(`^ID +STATE.*\n${id} +running`));
  expect((await corral(["ls", "-q"])).stdout).toBe(`${id}\n${sandbox.id}\n`);

  const killed = await corral(["kill", "nosuchsandbox", id]);
  expect([killed.code, killed.stderr]).toEqual([125, expect.stringMatching(/sandbox_not_found.*\n.*charged/)]);
  expect((await json("ls")).sandboxes).toMatchObject([{ sandbox_id: sandbox.id, memory_mib: 4096 }]);
  expect((await corral(["exec", id, "true"])).stderr).toContain("[sandbox_ended]");
});

test("create and kill with --json", async () => {
  const { sandbox_id, transaction_id } = await json("create");
  expect(transaction_id).toBeTypeOf("string");
  expect(await json("kill", sandbox_id)).toMatchObject({ sandboxes: [{ sandbox_id, state: "ended" }], failures: [] });
});

test("a detached command is listed, followed and signalled", async () => {
  const id = (await corral(["exec", sandbox.id, "--detach", "echo begun; sleep 100"])).stdout.trim();
  const watcher = start(["attach", sandbox.id, id]);
  await watcher.printed("begun");
  watcher.child.kill("SIGINT");
  await watcher.done;
  expect((await json("ps", sandbox.id)).processes).toMatchObject([{ process_id: id, exit: null }]);

  await corral(["signal", sandbox.id, id, "--tree"]);
  expect(await corral(["attach", sandbox.id, id])).toMatchObject({ code: 143, stdout: "begun\n" });
  expect((await corral(["ps", sandbox.id])).stdout).toContain("exit 143 (SIGTERM)");
});

test("an exec whose reader goes leaves nothing running, and the sandbox alive", async () => {
  await script(`corral exec ${sandbox.id} 'sleep 704 & yes' | head -n 1`);
  await expect.poll(() => countRunning(sandbox, "704")).toBe(0);
});

test("cp follows the rules of cp -r, both ways", async () => {
  const cwd = temporaryFolder();
  fs.mkdirSync(join(cwd, "src"));
  fs.writeFileSync(join(cwd, "src/a:b"), EVERY_BYTE);
  const steps = [
    "corral cp src $ID:copy",
    "corral cp src $ID:copy",
    "corral cp src/. $ID:contents",
    "corral cp src/a:b $ID:",
    "corral cp src/a:b $ID:new/",
    "corral cp - $ID:piped < src/a:b",
    "corral cp $ID:copy back",
    "corral cp $ID:contents/. back/src/flat",
    "corral cp $ID:piped back",
    "corral cp $ID:piped -",
  ];
  const { bytes, stderr } = await script(steps.join(" && "), { cwd, env: { ID: sandbox.id } });
  expect([stderr, new Uint8Array(bytes)]).toEqual(["", EVERY_BYTE]);
  const inside = await sandbox.exec("find * -type f -size 256c | LC_ALL=C sort | xargs");
  expect(inside.stdout).toBe("a:b contents/a:b copy/a:b copy/src/a:b new/a:b piped\n");
  const back = fs.readdirSync(join(cwd, "back"), { recursive: true }).sort();
  expect(back).toEqual(["a:b", "piped", "src", "src/a:b", "src/flat", "src/flat/a:b"]);
  expect(await json("cp", join(cwd, "src/a:b"), `${sandbox.id}:x`)).toMatchObject({ entries: 1, size_bytes: 256 });
});

test("text from users and guests cannot drive the terminal", async () => {
  const trap = "\u001b]0;owned\u0007\u009b2J\u202e\r\nFAKE";
  const { sandbox_id: id } = await json("create", "--metadata", `note=${trap}`, "--intent", trap);
  await corral(["exec", id, "ln", "-s", "/etc", trap]);
  const cwd = temporaryFolder();
  for (const args of [["ls"], ["ls", "--json"], ["ps", id], ["history"], ["cp", `${id}:`, "out"]]) {
    const { stdout, stderr } = await corral(args, { cwd });
    expect(stdout + stderr).toContain("owned");
    expect(stdout + stderr).not.toMatch(/[^\n\P{Cc}]|\u202e|^FAKE/mu);
  }
  expect((await json("kill", id)).sandboxes[0].metadata.note).toBe(trap);
});

test("history and account", async () => {
  await corral(["exec", sandbox.id, "--intent", "say hello", "echo", "hello"]);
  const { entries } = await json("history", "--sandbox", sandbox.id);
  expect(entries).toContainEqual(expect.objectContaining({ sandbox_id: sandbox.id, intent: "say hello" }));
  expect((await corral(["history", "--limit", "1"])).stderr).toContain("--cursor");
  expect(await json("account")).toMatchObject({ key_name: "default", monthly_limit_cents: 10_000 });
  expect((await corral(["account"])).stdout).toMatch(/monthly_limit_cents +10000\n/);
});

test("doctor checks the connection and the key when CORRAL_URL is set", async () => {
  const doctor = (key: string) => corral(["doctor"], { env: { CORRAL_URL: server.url, CORRAL_API_KEY: key } });
  expect(await doctor(server.key)).toMatchObject({ code: 0, stdout: expect.stringMatching(/ok +key/) });
  expect(await doctor("wrong")).toMatchObject({ code: 1, stdout: expect.stringMatching(/fail +key.*\n.*corral env/) });
});

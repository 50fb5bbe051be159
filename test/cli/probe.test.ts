import { execFileSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { surveySandbox } from "../../src/cli/probe/guest.ts";
import { surveyHost } from "../../src/cli/probe/host.ts";
import { observeFiles, observeProcess } from "../../src/cli/probe/observe.ts";
import { compare, isKeyLike } from "../../src/cli/probe/rows.ts";
import { parseTargets, targetName } from "../../src/cli/probe/targets.ts";
import { Sandbox } from "../../src/sdk/node.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { expectNoLeftovers, useServer } from "../support/server.ts";
import { CLI, cliWith, launch } from "./support.ts";

const server = useServer();
const connection = () => ({ url: server.url, apiKey: server.key });
const withoutAmbient = Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined]));
const { corral } = cliWith(() => ({ ...withoutAmbient, ...server.env, HOME: temporaryFolder() }));

const SECRET = "made-up-and-never-shown";
const FILES = {
  ".ssh/work $(key)": `-----BEGIN OPENSSH PRIVATE KEY-----\n${SECRET}\n`,
  ".ssh/id_rsa.pub": "ssh-rsa public",
  ".aws/credentials": `aws_secret_access_key = ${SECRET}`,
  ".netrc": `password ${SECRET}`,
  ".npmrc": "",
};

function madeUpHome() {
  const home = temporaryFolder();
  for (const [path, content] of Object.entries(FILES)) {
    fs.mkdirSync(dirname(join(home, path)), { recursive: true });
    fs.writeFileSync(join(home, path), content);
  }
  execFileSync("mkfifo", [join(home, ".ssh/pipe"), join(home, ".env")]);
  return home;
}

const byCheck = (rows) => Object.fromEntries(rows.map((row) => [row.check, row]));
const verdicts = (rows) => rows.map(({ verdict }) => verdict);

async function probe(args: string[], env = {}) {
  const { code, stdout, stderr } = await corral(["probe", "--json", ...args], { env });
  expect(code, stderr).toBe(0);
  expect(stdout + stderr).not.toContain(SECRET);
  return byCheck(JSON.parse(stdout).rows);
}

afterEach(async () => expect(await Sandbox.list(connection())).toEqual([]));

test("finds this machine's keys, and none of them in a sandbox", async () => {
  const HOME = madeUpHome();
  const SSH_AUTH_SOCK = join(temporaryFolder(), "agent");
  let connections = 0;
  const agent = createServer(() => connections++).listen(SSH_AUTH_SOCK);
  onTestFinished(() => void agent.close());
  await once(agent, "listening");
  const state = () => observeFiles({ folder: HOME, files: [], sockets: [] }).entries;
  const before = state();

  const variables = { MY_TOKEN: SECRET, DATABASE_URL: `postgres://me:${SECRET}@localhost/db`, EMPTY_KEY: "" };
  // The socket's path alone gives the sandbox nothing.
  const rows = await probe(["-e", "SSH_AUTH_SOCK"], { HOME, SSH_AUTH_SOCK, ...variables });
  expect(verdicts(Object.values(rows))).toEqual(Array(7).fill("isolated"));
  expect(rows).toMatchObject({
    "Home folder": { host: { text: `${HOME}, 5 entries` }, sandbox: { text: "not there" } },
    "SSH private keys": { host: { names: ["~/.ssh/work $(key)"] }, sandbox: { names: [] } },
    "Credential files": { host: { names: ["~/.aws/credentials", "~/.netrc"] }, sandbox: { names: [] } },
    "Key-like variables": { host: { names: ["CORRAL_API_KEY", "DATABASE_URL", "MY_TOKEN"] }, sandbox: { names: [] } },
    User: { sandbox: { text: "user (uid 1000)" } },
  });
  expect([connections, state()]).toEqual([0, before]);
});

test("a variable that is passed in is exposed, and a placeholder is not", async () => {
  const placeholder = ["-e", "API_KEY=corral_secret_abc"];
  expect((await probe(placeholder))["Key-like variables"]).toMatchObject({
    sandbox: { names: [], placeholders: ["API_KEY"] },
    verdict: "isolated",
  });
  expect((await probe([...placeholder, "-e", "MY_TOKEN"], { MY_TOKEN: SECRET }))["Key-like variables"]).toMatchObject({
    sandbox: { names: ["MY_TOKEN"], placeholders: ["API_KEY"] },
    verdict: "exposed",
  });
});

test("a home whose path the sandbox has too is a different folder, and a missing one is absent", async () => {
  // Like /root, this exists on both sides and has names in common, but it holds nobody's keys.
  expect((await probe([], { HOME: "/usr" }))["Home folder"]).toMatchObject({
    sandbox: { text: "a different folder" },
    verdict: "isolated",
  });
  const rows = await probe([], { HOME: join(temporaryFolder(), "gone") });
  expect(verdicts(Object.values(rows)).slice(0, 4)).toEqual(Array(4).fill("absent"));
});

test("a copy of a key or a socket in the sandbox is exposed, and another file of the same name is not", async () => {
  const host = { ...surveyHost(madeUpHome()), hasAgent: true, agentSocket: "/tmp/agent" };
  const files = {
    [`${host.home}/.ssh/work $(key)`]: FILES[".ssh/work $(key)"],
    "/root/.aws/credentials": FILES[".aws/credentials"],
    "/home/user/.netrc": "the sandbox's own",
  };
  await using sandbox = await Sandbox.create({ ...connection(), files });
  await sandbox.exec(["python3", "-c", "import socket; socket.socket(socket.AF_UNIX).bind('/tmp/agent')"]);
  const rows = compare(host, await observeProcess([]), await surveySandbox(sandbox, host, []), []);
  expect(byCheck(rows)).toMatchObject({
    "SSH private keys": { verdict: "exposed" },
    "SSH agent": { verdict: "exposed" },
    "Credential files": { sandbox: { names: ["~/.aws/credentials"] }, verdict: "exposed" },
  });
});

test("with no isolation at all, the home, the user and the kernel are exposed", async () => {
  const host = surveyHost(madeUpHome());
  const here = await observeProcess([]);
  const files = observeFiles({ folder: host.home, files: [], sockets: [] });
  const rows = byCheck(compare(host, here, { files, process: here }, []));
  expect(verdicts([rows["Home folder"], rows.User, rows.Kernel])).toEqual(Array(3).fill("exposed"));
});

test("the table fits 100 columns, escapes names and ends in a summary", async () => {
  const long = `A_${"VERY_LONG_".repeat(9)}TOKEN`;
  const names = [long, "B\u001b[2J_KEY", ...Array.from({ length: 9 }, (_, n) => `KEY_${n}`)];
  const env = { HOME: madeUpHome(), ...Object.fromEntries(names.map((name) => [name, SECRET])) };
  const { code, stdout, stderr } = await corral(["probe", "-e", long], { env });
  const lines = stdout.trimEnd().split("\n");
  expect(code, stderr).toBe(0);
  expect(lines.filter(({ length }) => length > 100)).toEqual([]);
  expect(stdout).toMatch(/^Key-like variables +12 variables +1 variable +EXPOSED$/m);
  expect(stdout).toContain("and 7 more");
  expect(stdout).toContain("B\\u001b[2J_KEY");
  expect(stdout + stderr).not.toContain(SECRET);
  expect(lines.at(-1)).toBe("Of the 6 things found, an agent in a sandbox could reach 1 (marked EXPOSED).");
});

/** Runs in a network namespace with no link out, as do the server and the decoys that it starts. */
const PROBE_DECOYS = `
  import { execFile } from "node:child_process";
  import { once } from "node:events";
  import { createServer } from "node:net";
  import { promisify } from "node:util";
  const corral = (...args) => promisify(execFile)(process.execPath, [process.env.CLI, ...args]);
  await promisify(execFile)("ip", ["link", "set", "lo", "up"]);
  const greet = (socket) => socket.write("hello");
  const reset = (socket) => setTimeout(() => socket.resetAndDestroy(), 200);
  const seen = [];
  const decoys = [greet, (socket) => socket.end(), () => {}, reset, greet].map((behave, index) =>
    createServer((socket) => {
      seen.push(index);
      behave(socket.on("error", () => {}).on("data", () => seen.push("data")));
    }).listen(0, "127.0.0.1"));
  await Promise.all(decoys.map((decoy) => once(decoy, "listening")));
  const targets = decoys.flatMap((decoy) => ["--target", "http://me:${SECRET}@127.0.0.1:" + decoy.address().port]);
  try {
    await corral("probe");
    const withoutTargets = seen.length;
    decoys.at(-1).close();
    const { stdout } = await corral("probe", "--json", ...targets);
    console.log(JSON.stringify({ withoutTargets, seen: seen.sort(), rows: JSON.parse(stdout).rows.slice(7) }));
  } finally {
    await corral("down", "--all");
  }
  process.exit();`;

test("a target is reached if it answers, closes or stays open, and never from a sandbox with no network", async () => {
  const env = { CLI, HOME: temporaryFolder(), CORRAL_HOME: temporaryFolder(), CORRAL_POOL_SIZE: "0" };
  const args = ["--net", process.execPath, "--input-type=module", "-e", PROBE_DECOYS];
  const { code, stdout, stderr } = await launch("unshare", args, { env }).done;
  expect(code, stderr).toBe(0);
  expect(stdout).not.toContain(SECRET);
  const { withoutTargets, seen, rows } = JSON.parse(stdout);
  // One connection each, which is this machine's.
  expect([withoutTargets, seen]).toEqual([0, [0, 1, 2, 3]]);
  expect(rows.map(({ host, sandbox, verdict }) => [host.text, sandbox.text, verdict])).toEqual([
    ["reached (answered)", "not reached (refused)", "isolated"],
    ["reached (closed cleanly)", "not reached (refused)", "isolated"],
    ["reached (stayed open)", "not reached (refused)", "isolated"],
    ["not reached (reset)", "not reached (refused)", "absent"],
    ["not reached (refused)", "not reached (refused)", "absent"],
  ]);
  await expectNoLeftovers(env.CORRAL_HOME);
});

test("inside a sandbox too, a late reset is told from a connection that holds", async () => {
  const listeners = `
    const behaviours = [(s) => s.write("hi"), (s) => s.end(), () => {}, (s) => setTimeout(() => s.resetAndDestroy(), 200)];
    behaviours.forEach((behave, n) => net.createServer((s) => behave(s.on("error", () => {}))).listen(7000 + n, "127.0.0.1"));
    setImmediate(() => fs.writeFileSync("/tmp/listening", ""));`;
  await using sandbox = await Sandbox.create(connection());
  await sandbox.start(["node", "-e", listeners]);
  await sandbox.exec("until test -e /tmp/listening; do sleep 0.1; done", { timeoutMs: 30_000 });
  const targets = [7000, 7001, 7002, 7003].map((port) => ({ host: "127.0.0.1", port }));
  const host = surveyHost(temporaryFolder());
  const guest = await surveySandbox(sandbox, host, targets);
  const rows = compare(host, guest.process, guest, targets).slice(7);
  expect(rows.map(({ sandbox, verdict }) => [sandbox.text, verdict])).toEqual([
    ["reached (answered)", "exposed"],
    ["reached (closed cleanly)", "exposed"],
    ["reached (stayed open)", "exposed"],
    ["not reached (reset)", "absent"],
  ]);
});

test("targets are reduced to a host and a port", () => {
  const texts = ["Example.com:443", "https://me:pw@example.com/a?b", "http://example.com", "[::1]:22", "redis://a:1"];
  expect(parseTargets(texts).map(targetName)).toEqual(["example.com:443", "example.com:80", "[::1]:22", "a:1"]);
  for (const text of ["", "a", "a:", ":80", "a:0", "a:65536", "a b:80", "$(a):80", "::1:80", "redis://a", "file:///a"])
    expect(() => parseTargets([text]), text).toThrow("Give HOST:PORT or a URL");
  expect(() => parseTargets(Array.from({ length: 33 }, (_, n) => `a:${n + 1}`))).toThrow("at most 32");
});

test.each([
  [["--target", "localhost"], "Give HOST:PORT"],
  [["--target", `redis://me:${SECRET}@localhost`], "--target number 1"],
  [["-e", `NODE_OPTIONS=--${SECRET}`], "gave no report"],
])("%j exits 125, says why and shows no secret", async (args, reason) => {
  const outcome = await corral(["probe", ...args]);
  expect(outcome).toMatchObject({ code: 125, stdout: "", stderr: expect.stringContaining(reason) });
  expect(outcome.stderr).not.toContain(SECRET);
});

test("names that are like keys, and names that only sound so", () => {
  const keys = ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "npm_config__authToken", "apiKey", "KEY2"];
  const others = ["PATH", "PWD", "OLDPWD", "MONKEY", "KEYMAP", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "MAX_TOKENS"];
  expect([...keys, ...others].filter(isKeyLike)).toEqual(keys);
});

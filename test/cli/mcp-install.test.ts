/** `corral mcp install` and `uninstall`, in a made-up home with a server of its own. */
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parse as parseJson } from "jsonc-parser";
import { parse as parseToml } from "smol-toml";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Corral } from "../../src/sdk/node.ts";
import { standIn } from "../sdk/support.ts";
import { cliWith, ROOT } from "./support.ts";

const CURSOR = ".cursor/mcp.json";
const CODEX = ".codex/config.toml";
const VSCODE = ".config/Code/User/mcp.json";
const FILES = {
  ".claude.json": '{\n  "numStartups": 3,\n  "projects": { "/p": { "mcpServers": {} } }\n}',
  ".config/Claude/claude_desktop_config.json": "\ufeff{}\r\n",
  [CURSOR]: '{"mcpServers":{"other":{"command":"other","env":{"TOKEN":"s3cret"}}}}',
  [CODEX]: '# mine\nmodel = "m"\n\n[mcp_servers.other]\nenv = { TOKEN = "s3cret" }\n',
  [VSCODE]: '{\n\t// mine\n\t"servers": {\n\t\t"other": {},\n\t},\n}\n',
};

let home: string;
const { corral, json } = cliWith(() => ({
  HOME: home,
  PATH: "/usr/sbin:/usr/bin:/sbin:/bin",
  XDG_CONFIG_HOME: undefined,
  CODEX_HOME: undefined,
  CLAUDE_CONFIG_DIR: undefined,
  SUDO_USER: undefined,
  CORRAL_HOME: join(home, "state"),
  CORRAL_PORT: "0",
  CORRAL_POOL_SIZE: "0",
}));
const at = (name: string) => join(home, name);
const read = (name: string) => fs.readFileSync(at(name), "utf8");
const cursorEntry = () => parseJson(read(CURSOR)).mcpServers.corral;
const serverUrl = (): string => JSON.parse(read("state/server.json")).url;
const ownerKey = (): string => JSON.parse(read("state/credentials.json")).owner;
const clientWith = (apiKey: string) => new Corral({ url: serverUrl(), apiKey });

function write(files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(at(name)), { recursive: true });
    fs.writeFileSync(at(name), text, { mode: 0o644 });
  }
}

async function liveKeys(): Promise<string[]> {
  const keys = await clientWith(ownerKey()).keys.list();
  return keys.filter((key) => key.keyName.startsWith("mcp-") && key.state === "active").map((key) => key.keyName);
}

beforeEach(() => {
  home = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "corral-test-")));
});
afterEach(async () => {
  expect((await corral(["down", "--all"])).code).toBe(0);
  fs.rmSync(home, { recursive: true });
});

test("every client found gets a working key, and uninstalling gives the files back", async () => {
  write(FILES);
  fs.chownSync(at(CURSOR), 1234, 1234);
  const { code, stdout, stderr } = await corral(["mcp", "install"]);
  expect(code, stderr).toBe(0);
  expect(stdout + stderr).not.toMatch(/corral_[0-9a-f]|s3cret/);
  expect(await liveKeys()).toHaveLength(5);
  const entry = cursorEntry();
  expect(entry).toEqual({
    type: "stdio",
    command: process.execPath,
    args: [join(ROOT, "bin/corral"), "mcp"],
    env: { CORRAL_API_KEY: expect.any(String), CORRAL_HOME: at("state") },
  });
  expect(parseToml(read(CODEX))).toMatchObject({ mcp_servers: { corral: { args: entry.args } } });
  expect(parseJson(read(VSCODE)).servers.corral.type).toBe("stdio");
  expect(fs.statSync(at(CURSOR))).toMatchObject({ mode: 0o100600, uid: 1234, gid: 1234 });
  expect(await clientWith(ownerKey()).keys.get("mcp-cursor")).toMatchObject({
    monthlyLimitCents: 500,
    policy: { network: { allow: expect.arrayContaining(["npm", "pypi", "apt"]) } },
  });
  expect(await corral(["run", "echo", "hi"], { env: entry.env })).toMatchObject({ code: 0, stdout: "hi\n" });

  await json("mcp", "uninstall", "--dry-run");
  expect(cursorEntry()).toEqual(entry);
  expect((await json("mcp", "uninstall")).clients).toMatchObject(
    Array(5).fill({ status: "removed", key_revoked: true }),
  );
  for (const [name, text] of Object.entries(FILES)) expect(read(name)).toBe(text);
  expect(fs.statSync(at(CURSOR))).toMatchObject({ mode: 0o100644, uid: 1234 });
  expect(await liveKeys()).toEqual([]);
  expect((await json("mcp", "install", "cursor")).clients).toMatchObject([{ status: "added" }]);
});

test("installing again keeps the key and its spending, and mends what is broken", async () => {
  await Promise.all([1, 2].map(() => json("mcp", "install", "cursor")));
  const { env } = cursorEntry();
  await corral(["run", "sleep", "0.2"], { env });
  const { spentCents } = await clientWith(env.CORRAL_API_KEY).account();
  expect(spentCents).toBeGreaterThan(0);

  const customized = read(CURSOR).replace('"env": {', '"timeout": 9, // mine\n"env": {');
  write({ [CURSOR]: customized.replace(process.execPath, "/moved/node") });
  const again = await json("mcp", "install", "cursor", "--monthly-limit-cents", "70");
  expect(again.clients).toMatchObject([{ status: "updated", monthly_limit_cents: 70 }]);
  expect(read(CURSOR)).toBe(customized);
  expect((await json("mcp", "install")).clients).toMatchObject([{ status: "unchanged", monthly_limit_cents: 70 }]);

  write({ [CURSOR]: "{}" });
  await json("mcp", "install");
  expect(await clientWith(cursorEntry().env.CORRAL_API_KEY).account()).toMatchObject({ spentCents });
  expect(await liveKeys()).toEqual(["mcp-cursor"]);

  await clientWith(ownerKey()).keys.revoke("mcp-cursor");
  expect((await json("mcp", "install")).clients).toMatchObject([{ status: "updated" }]);
  await clientWith(cursorEntry().env.CORRAL_API_KEY).account();
  write({ [CURSOR]: "{}" });
  expect((await json("mcp", "uninstall", "cursor")).clients).toMatchObject([{ status: "absent", key_revoked: true }]);
});

test("a dry run, or nothing to do, leaves no trace", async () => {
  expect(await corral(["mcp", "install"])).toMatchObject({ code: 125, stderr: expect.stringContaining("Name one") });
  write(FILES);
  const before = fs.readdirSync(home, { recursive: true });
  const { code, stdout } = await corral(["mcp", "install", "--dry-run"]);
  expect([code, stdout.match(/would be added/g)?.length]).toEqual([0, 5]);
  expect(stdout).not.toContain("s3cret");
  await json("mcp", "uninstall");
  expect(fs.readdirSync(home, { recursive: true })).toEqual(before);
  for (const [name, text] of Object.entries(FILES)) expect(read(name)).toBe(text);
});

test("bad files are all reported, before anything is started or changed", async () => {
  const foreign = '{"servers":{"corral":{"command":"herd"}}}';
  write({ ...FILES, [CODEX]: "a = 1\ntoken = s3cret\n", [VSCODE]: foreign });
  fs.chmodSync(at(CURSOR), 0o444);
  const { code, stderr } = await corral(["mcp", "install"]);
  expect([code, stderr]).toEqual([125, expect.stringMatching(/read-only.*line 2.*rename or remove.*Nothing was/s)]);
  expect(stderr).not.toContain("s3cret");
  expect(read(".claude.json")).toBe(FILES[".claude.json"]);
  expect((await json("mcp", "uninstall", "vscode")).clients).toMatchObject([{ status: "foreign" }]);
  expect([read(VSCODE), fs.existsSync(at("state"))]).toEqual([foreign, false]);
});

test("links are followed, and what was made is removed", async () => {
  write({ "dotfiles/.git/HEAD": "", "dotfiles/claude.json": "{}\n" });
  fs.symlinkSync("dotfiles/claude.json", at(".claude.json"));
  fs.symlinkSync("dotfiles/not-yet", at(".cursor"));
  const { clients } = await json("mcp", "install", "claude-code", "cursor", "vscode");
  expect(clients[0].notes).toEqual([expect.stringContaining("Do not commit")]);
  for (const name of ["claude.json", "not-yet/mcp.json"]) expect(read(`dotfiles/${name}`)).toContain("CORRAL_API_KEY");
  await json("mcp", "uninstall");
  expect(fs.readlinkSync(at(".claude.json"))).toBe("dotfiles/claude.json");
  expect(fs.readdirSync(at("dotfiles")).sort()).toEqual([".git", "claude.json"]);
  expect(fs.existsSync(at(".config"))).toBe(false);
});

test("the server outstays its idle time only while an entry leads to it", async () => {
  await corral(["mcp", "install", "cursor"], { env: { CORRAL_IDLE_EXIT_MS: "3000" } });
  await sleep(5000);
  expect(await liveKeys()).toEqual(["mcp-cursor"]);
  await json("mcp", "uninstall");
  await expect.poll(() => fs.existsSync(at("state/server.json")), { timeout: 30_000 }).toBe(false);
});

test("the variables of `corral env` still mean the local server, and a key put in by hand stays valid", async () => {
  const env = await json("env");
  expect((await corral(["mcp", "install", "cursor"], { env })).code).toBe(0);
  expect(cursorEntry().env).toMatchObject({ CORRAL_HOME: at("state") });
  await json("mcp", "uninstall");
  const entry = { command: "node", args: ["/c/bin/corral", "mcp"], env: { ...env, CORRAL_HOME: at("state") } };
  write({ [CURSOR]: JSON.stringify({ mcpServers: { corral: entry } }).replace("CORRAL_URL", "UNUSED") });
  expect((await json("mcp", "uninstall", "cursor")).clients).toMatchObject([
    { key_name: "default", key_revoked: false },
  ]);
  await clientWith(env.CORRAL_API_KEY).account();
});

test("a remote server needs its owner's key, and keeps machines' keys apart", async () => {
  const { CORRAL_API_KEY: defaultKey } = await json("env");
  await json("mcp", "install", "cursor");
  const env = { HOME: at("laptop"), CORRAL_HOME: at("laptop/state"), CORRAL_URL: serverUrl() };
  const refused = await corral(["mcp", "install", "cursor"], { env: { ...env, CORRAL_API_KEY: defaultKey } });
  expect([refused.code, refused.stderr]).toEqual([125, expect.stringContaining("owner")]);
  const asOwner = { env: { ...env, CORRAL_API_KEY: ownerKey() } };
  expect((await corral(["mcp", "install", "cursor"], asOwner)).stdout).toContain("mcp-cursor-2");
  expect(parseJson(read(`laptop/${CURSOR}`)).mcpServers.corral.env.CORRAL_URL).toBe(serverUrl());
  expect(read(`laptop/${CURSOR}`)).not.toContain(ownerKey());
  expect((await corral(["mcp", "install"], { env: { HOME: env.HOME } })).stderr).toContain("uses another server");

  const failed = await corral(["mcp", "uninstall"], { env: { ...env, CORRAL_API_KEY: defaultKey } });
  expect([failed.code, failed.stderr]).toEqual([125, expect.stringContaining("its key was not revoked")]);
  expect((await corral(["mcp", "uninstall"], asOwner)).code).toBe(0);
  expect(await liveKeys()).toEqual(["mcp-cursor"]);
});

test("a file that breaks while its key is being made leaves no key behind", async () => {
  await json("up");
  const { url } = await standIn(async (request, response) => {
    const { method, url: path, headers } = request;
    const body = Buffer.concat(await request.toArray());
    if (body.includes("mcp-codex")) write({ [CODEX]: "half saved" });
    const forwarded = { authorization: headers.authorization ?? "", "content-type": "application/json" };
    const reply = await fetch(serverUrl() + path, { method, headers: forwarded, body: body.length ? body : undefined });
    response.writeHead(reply.status, { "content-type": "application/json" }).end(await reply.text());
  });
  const env = { CORRAL_URL: url, CORRAL_API_KEY: ownerKey() };
  const { code, stderr } = await corral(["mcp", "install", "cursor", "codex"], { env });
  expect([code, stderr]).toEqual([125, expect.stringMatching(/not valid TOML.*Already done: cursor/s)]);
  expect([read(CODEX), await liveKeys()]).toEqual(["half saved", ["mcp-cursor"]]);
});

import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as e2b from "e2b";
import * as older from "e2b-older";
import { expect, test } from "vitest";
import { launch, ROOT } from "../cli/support.ts";
import { LOGIN, makeImage, useRegistry } from "../gate/registry.ts";
import { useFolder } from "../support/decoys.ts";
import { useServer } from "../support/server.ts";
import { failureOf, inPython, sandboxOf, sh, useE2b } from "./support.ts";

const { Template } = e2b;
const folder = useFolder();
const registry = useRegistry(folder, 5000);
const { server, control, newKey } = useE2b(
  useServer({
    env: { CORRAL_NETWORK_ALLOW_PRIVATE: registry.host, CORRAL_IMAGES_PLAIN_HTTP: "127.0.0.1" },
  }),
);
mkdirSync(join(folder, "site"));
writeFileSync(join(folder, "site/index.html"), "hello");

test("a build has E2B's users and owners, starts warm, and takes tags", async () => {
  const template = Template({ fileContextPath: folder })
    .fromBaseImage()
    .copy("site", "/srv/site", { mode: 0o750 })
    .copy("site/*.html", "/srv/roots/", { user: "root" })
    .setEnvs({ PATH: "/opt/bin:$PATH", CONFIG: '{"a": "b c"}' })
    .runCmd("whoami | tee who")
    .setStartCmd("python3 -m http.server 8000 -d /srv/site", e2b.waitForPort(8000));
  const logs = [];
  const onBuildLogs = ({ message }) => logs.push(message);
  const built = await Template.build(template, "site", { tags: ["v1"], cpuCount: 1, memoryMB: 512, onBuildLogs });
  expect(built).toMatchObject({ templateId: "site", tags: ["v1"] });
  expect(logs).toEqual(expect.arrayContaining(["user", "Built site:v1."]));

  const sandbox = await sandboxOf(e2b, { template: `site:${built.buildId}` });
  expect(await sandbox.getInfo()).toMatchObject({ cpuCount: 1, memoryMB: 512 });
  const facts = 'cat who; stat -c "%U %a" /srv/*/index.html; echo "$CONFIG"; echo $PATH; curl -s localhost:8000';
  expect((await sh(sandbox, facts)).split("\n")).toEqual([
    ...["user", expect.stringMatching(/^root /), "user 750", '{"a": "b c"}'],
    ...[expect.stringMatching(/\/opt\/bin:.*\/usr\/bin/), "hello"],
  ]);

  expect(await Template.assignTags("site:v1", ["default", "v2"])).toMatchObject({ buildId: built.buildId });
  await Template.removeTags("site", "v1");
  expect((await Template.getTags("site")).map(({ tag }) => tag).sort()).toEqual(["default", "v2"]);
  const names = ["site", "site:v2", "code-interpreter-v1", "site:v1", "nothing"];
  expect(await Promise.all(names.map((name) => Template.exists(name)))).toEqual([true, true, true, false, false]);
  const { apiKey } = await newKey();
  expect(await Template.exists("site", { apiKey })).toBe(false);
  await expect(Template.getBuildStatus(built, { apiKey })).rejects.toThrow(/404/);
});

test("a step that fails raises BuildError, in the older client too", async () => {
  const error = await failureOf(older.Template.build(older.Template().fromBaseImage().runCmd("exit 7"), "broken"));
  expect(error).toBeInstanceOf(older.BuildError);
  expect(error.message).toMatch(/Step 1 .*exited with 7/);
});

test("an upload's URL is good for that upload alone", async () => {
  const [hash, other] = ["a".repeat(64), "b".repeat(64)];
  const ask = async (id) => (await control("GET", `/templates/site/files/${id}`)).body;
  const put = async (url) => (await fetch(url, { method: "PUT", body: Buffer.alloc(1024) })).status;
  const { url } = await ask(hash);
  const changed = [url.replace(hash, other), url.replace("expires=", "expires=9"), url.split("?")[0]];
  expect(await Promise.all([...changed, url].map(put))).toEqual([401, 401, 401, 200]);
  expect([(await ask(hash)).present, (await ask(other)).present]).toEqual([true, false]);
});

test("a registry's login is used and not kept", async () => {
  const files = [{ name: "bin/busybox", mode: 0o755, content: readFileSync("/bin/busybox") }];
  const image = await registry.push("team/app", "1", await makeImage([files]));
  const [username, password] = LOGIN.split(":");
  const build = (login) => Template.build(Template().fromImage(image, login), "private", { memoryMB: 256 });
  await expect(build({ username, password: "wrong" })).rejects.toThrow(/check the login/);
  await build({ username, password });
  expect(await sh(await sandboxOf(e2b, { template: "private" }), "busybox echo pulled")).toBe("pulled");
  const database = readdirSync(server.home).filter((name) => name.startsWith("corral.db"));
  expect(database.filter((name) => readFileSync(join(server.home, name)).includes(password))).toEqual([]);
});

test("the command line builds, lists and deletes", async () => {
  writeFileSync(join(folder, "e2b.Dockerfile"), "FROM e2bdev/base\nRUN whoami\n");
  const env = { HOME: folder, NO_UPDATE_NOTIFIER: "1", NO_COLOR: "1" };
  const cli = join(ROOT, "node_modules/@e2b/cli/dist/index.js");
  async function run(...args) {
    const { code, stdout, stderr } = await launch(process.execPath, [cli, "template", ...args], { env }).done;
    expect(code, stdout + stderr).toBe(0);
    return stdout;
  }
  expect(await run("create", "typed", "--path", folder, "--memory-mb", "256")).toMatch(/ root\n/);
  expect(await run("list")).toMatch(/Private +typed +typed +2 +256/);
  expect((await control("PATCH", "/v2/templates/typed", { public: false })).body).toEqual({ names: ["typed"] });
  expect((await control("PATCH", "/v2/templates/typed", { public: true })).status).toBe(501);
  await run("delete", "typed", "--yes");
  expect(await Template.exists("typed")).toBe(false);
});

test("in Python", () => inPython("Templates"));

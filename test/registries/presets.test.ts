/** Real installs, from this machine's own registries. All else that is dialled here is on its loopback. */
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../cli/support.ts";
import { Api } from "../support/api.ts";
import { commit, decoy, git, gitHandler, useFolder } from "../support/decoys.ts";
import { startPostgres } from "../support/postgres.ts";
import { useServer } from "../support/server.ts";

const HOST = "host.corral.internal";
const server = useServer({ env: { CORRAL_NETWORK_ALLOW_PRIVATE: "127.0.0.1:1024-65535" } });
const api = new Api(server);
const folder = useFolder();

async function allowedRules(box) {
  const { connections } = await api.ok("GET", `${box.path}/connections?verdict=allowed&limit=1000`);
  return new Set(connections.map(({ rule }) => rule));
}

test("with only npm allowed, a real project is cloned, installed and built, and a decoy is not reached", async () => {
  const files = git(
    ROOT,
    "ls-files",
    "bin",
    "src",
    "web",
    "scripts",
    "package.json",
    "package-lock.json",
    "tsconfig.json",
  ).split("\n");
  commit(join(folder, "corral"), Object.fromEntries(files.map((path) => [path, readFileSync(join(ROOT, path))])));
  const repositories = await decoy(createServer(gitHandler(folder)));
  const bait = await decoy(createServer((_, response) => response.end("reached")));
  const source = { type: "git", url: `http://${HOST}:${repositories.port}/corral`, depth: 1 };
  const box = await api.sandbox({ network: { allow: ["npm"] }, source });
  // The project's own install script packs a release, which is not what is tested here.
  await box.sh("npm ci --ignore-scripts --no-audit && npm run build");
  expect(await box.sh("node dist/cli.js --version")).toMatch(/^\d+\.\d+/);
  expect(await allowedRules(box)).toEqual(new Set([`${HOST}:${repositories.port}`, "npm"]));

  const reach = `curl -sS http://${HOST}:${bait.port}`;
  expect((await box.exec(reach)).refused).toMatchObject([{ host: HOST, rule: "not-allowed" }]);
  expect(bait.seen).toEqual([]);
  await api.ok("PATCH", box.path, { network: { allow: [`${HOST}:${bait.port}`] } });
  expect(await box.sh(reach)).toBe("reached");
}, 900_000);

test("plain pip install works as the user", async () => {
  const box = await api.sandbox({ network: { allow: ["pypi"] } });
  expect(await box.sh("pip install -q pyflakes==3.2.0 && pyflakes --version")).toMatch(/^3\.2\.0/);
  expect(await allowedRules(box)).toEqual(new Set(["pypi"]));
});

test("sudo apt-get install works, and so does the database client that it brings", async () => {
  await using database = await startPostgres();
  const { host, port } = new URL(database.url);
  const box = await api.sandbox({ network: { allow: ["apt", `${HOST}:${port}`] } });
  await box.sh("sudo apt-get update && sudo apt-get install -y --no-install-recommends postgresql-client");
  const url = `${database.url.replace(host, `${HOST}:${port}`)}?sslmode=disable`;
  expect(await box.sh(["psql", "-At", url, "-c", "select 6 * 7"])).toBe("42");
  expect(await allowedRules(box)).toEqual(new Set(["apt", `${HOST}:${port}`]));
}, 900_000);

import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { commit, git, gitHandler } from "../support/decoys.ts";
import { audit, refusedBy, useLab } from "./lab.ts";

const lab = useLab();
const { api, owner } = lab;
const url = "https://git.lab.test/project";
const source = (fields = {}) => ({ source: { type: "git", url, ...fields } });

const commits = {};
beforeAll(() => {
  const repository = join(lab.folder, "project");
  for (const name of ["first", "tagged", "pulled", "last"]) commits[name] = commit(repository, { version: name });
  git(repository, "tag", "v1", commits.tagged);
  git(repository, "branch", "topic/old", commits.first);
  git(repository, "update-ref", "refs/pull/1/head", commits.pulled);
});

test("it is cloned into the home, before the files, and its host is closed again afterwards", async () => {
  await lab.https(gitHandler(lab.folder));
  const box = await api.sandbox({ ...source(), files: { version: "mine" } });
  expect(await box.sh("cat version; echo; git status -sb; git log --oneline | wc -l; stat -c %U .git")).toBe(
    "mine\n## main...origin/main\n M version\n4\nuser",
  );
  expect(await refusedBy(box, url)).toBe("none");
  expect((await audit(box)).at(-1)).toMatchObject({ host: "git.lab.test", verdict: "allowed" });
});

test.each([
  ["a branch", () => ({ revision: "topic/old" }), "first"],
  ["a tag", () => ({ revision: "v1", depth: 1 }), "tagged"],
  ["a ref", () => ({ revision: "refs/pull/1/head", depth: 1 }), "pulled"],
  ["a commit", () => ({ revision: commits.tagged, depth: 1 }), "tagged"],
  ["a short commit", () => ({ revision: commits.first.slice(0, 8) }), "first"],
])("%s, into a folder", async (_, fields, version) => {
  await lab.https(gitHandler(lab.folder));
  const box = await api.sandbox(source({ ...fields(), path: "~/my $(work)" }));
  const state = await box.sh("cat version; echo; git status -s; git log --oneline | wc -l", { cwd: "my $(work)" });
  expect(state).toBe(`${version}\n1`);
});

test("a private one takes a secret, which is lent for the clone alone", async () => {
  await lab.https(gitHandler(lab.folder, "x-access-token:open-sesame"));
  await owner.ok("PUT", "/secrets/GIT", { value: "open-sesame", hosts: ["git.lab.test"] });
  const { placeholder } = (await api.ok("GET", "/secrets")).secrets[0];
  const box = await api.sandbox({ ...source({ secret: "GIT" }), network: "public" });
  expect(await box.sh("cat version")).toBe("last");
  expect((await box.exec("env; cat .git/config")).stdout).not.toMatch(/sesame|corral_secret|extraheader/i);
  const again = `git ls-remote https://x-access-token:${placeholder}@git.lab.test/project`;
  expect((await box.exec(again)).stderr).toContain("Authentication failed");

  const holder = await api.sandbox({ ...source(), secrets: ["GIT"], network: "public" });
  expect(await holder.sh(again)).toContain(commits.last);
  const elsewhere = source({ secret: "GIT", url: "https://other.lab.test/project" });
  expect(await api.buy("sandbox-create", elsewhere)).toMatchObject({ error: "invalid_request" });
});

test("a clone that fails says why, leaves nothing and costs nothing", async () => {
  const web = await lab.https(gitHandler(lab.folder));
  const before = await api.account();
  const failure = async (params) => {
    const { error, message } = await api.buy("sandbox-create", params);
    return `${error}: ${message}`;
  };
  expect(await failure(source({ url: "https://10.1.2.3/project" }))).toMatch(/^source_failed.*non-public/);
  expect(await failure({ ...source(), network: { deny: ["git.lab.test"] } })).toMatch(/^source_failed.*deny git\.lab/);
  for (const bad of [
    "file:///etc",
    "ext::sh -c id",
    "git@git.lab.test:project",
    "https://me:pw@git.lab.test/project",
  ]) {
    expect(await failure(source({ url: bad }))).toMatch(/^invalid_request.*source\.url/);
  }
  expect(await failure(source({ revision: "--upload-pack=id" }))).toMatch(/^invalid_request.*source\.revision/);
  expect(web.seen).toEqual([]);
  expect(await failure(source({ url: `${url}-missing` }))).toMatch(/^source_failed.*not found/);
  expect(await failure(source({ revision: "nowhere" }))).toMatch(/^source_failed.*nowhere/);
  expect(await api.account()).toEqual(before);
  expect((await api.ok("GET", "/sandboxes")).sandboxes).toEqual([]);
});

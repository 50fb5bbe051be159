import { chmodSync, existsSync, readdirSync, readFileSync, readlinkSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../sdk/support.ts";
import { EVERY_BYTE } from "../support/bytes.ts";
import { commit, git } from "../support/decoys.ts";
import { useServer } from "../support/server.ts";
import { GUEST_PROJECT, overHttp, overStdio, REVISIONS, writeFiles } from "./support.ts";

const server = useServer();
const inProject = { cwd: GUEST_PROJECT };
const LIST = "find . -type f -o -type l | cut -c3- | LC_ALL=C sort";

const read = (...parts) => readFileSync(join(...parts), "utf8");
const openIn = async (project, sandbox?) => (await overStdio(server, { cwd: project })).sandbox(sandbox);

test("an uncommitted tree is uploaded, installed, tested and mended, and its patch applies", async () => {
  const project = temporaryFolder();
  commit(project, { ".gitignore": "node_modules/\n.env\n", "index.js": "// committed\n" });
  writeFiles(project, {
    ".env": "SECRET=1",
    "node_modules/stale/index.js": "",
    "package.json": JSON.stringify({ scripts: { test: "node test.js" }, dependencies: { ms: "2.1.3" } }),
    "index.js": "module.exports = () => require('ms')('1h');\n",
    "test.js": "require('assert').equal(require('.')(), 60000);\n",
  });
  const box = await openIn(project, { network: { allow: ["npm"] } });
  expect(await box.call("upload_project")).toMatchObject({
    data: { cwd: GUEST_PROJECT, files: 4, ignored: [".env", "node_modules"] },
    charged_cents: 0,
    remaining_cents: expect.any(Number),
  });
  expect(await box.sh(LIST, inProject)).toBe(".gitignore\nindex.js\npackage.json\ntest.js\n");
  await box.sh("npm install --no-audit --no-fund --no-update-notifier", inProject);
  expect(await box.data("run_command", { command: "npm test", ...inProject })).toMatchObject({ exit_code: 1 });
  await box.sh("sed -i s/1h/1m/ index.js && npm test", inProject);

  const status = git(project, "status", "--porcelain");
  const { changed, patch, saved_to } = await box.data("get_patch");
  expect(changed).toEqual(["M index.js", "A package-lock.json"]);
  expect(read(project, saved_to)).toBe(patch);
  expect(git(project, "status", "--porcelain")).toBe(status);
  git(project, "apply", saved_to);
  expect(read(project, "index.js")).toContain("'1m'");
  expect(existsSync(join(project, "package-lock.json"))).toBe(true);
});

test("a patch carries every kind of change exactly, from a project inside a larger repository", async () => {
  const top = temporaryFolder();
  const project = join(top, "packages/my app");
  commit(top, { ".gitignore": "*.log\n", ".git/info/exclude": "private/\n" });
  const files = { "crlf.txt": "a\r\nb\r\n", 'é "x".txt': "no newline", latin1: Buffer.from([0xe9, 10]) };
  writeFiles(project, { ...files, ".gitattributes": "* text=auto\n", "debug.log": "", "private/key": "", gone: "x" });
  writeFiles(project, {
    "image.bin": EVERY_BYTE,
    "run.sh": "",
    "was-file": "x",
    "was-folder/a": "x",
    "was-plain": "x",
  });
  symlinkSync("gone", join(project, "link"));
  const box = await openIn(project);
  expect((await box.data("upload_project")).ignored).toEqual(["debug.log", "private"]);
  await box.sh(
    String.raw`set -e; git init -q; git add -A; sed -i s/b/c/ crlf.txt; echo ' now' >> é*; printf '\xe8\n' >> latin1
    printf '\0more' >> image.bin; head -c 99 /dev/urandom > new.bin; : > empty; chmod +x run.sh; rm gone was-file
    mkdir was-file; echo y > was-file/a; rm -r was-folder; echo y > was-folder; ln -sf empty link; ln -sf empty was-plain`,
    inProject,
  );
  const digest = "find . -name .git -prune -o -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum";
  const expected = await box.sh(digest, inProject);
  await box.sh("echo x > new.log; mkdir private; echo x > private/new", inProject);

  const { patch, saved_to, skipped } = await box.data("get_patch");
  expect({ patch, skipped }).toEqual({ patch: null, skipped: [] });
  git(project, "apply", saved_to);
  expect([readlinkSync(join(project, "link")), readlinkSync(join(project, "was-plain"))]).toEqual(["empty", "empty"]);
  expect(statSync(join(project, "run.sh")).mode & 0o100).toBe(0o100);
  expect(existsSync(join(project, "new.log"))).toBe(false);
  const second = await openIn(project);
  await second.data("upload_project");
  expect(await second.sh(digest, inProject)).toBe(expected);
});

test("uploading again brings the copy up to date and starts the patch afresh", async () => {
  const project = temporaryFolder();
  commit(project, { "src/a": "1\n", "src/b": "1\n", "docs/c": "1\n", top: "mine\n" });
  chmodSync(join(project, "src/a"), 0o755);
  symlinkSync("a", join(project, "src/link"));
  const box = await openIn(project);
  expect(await box.call("get_patch")).toMatchObject({
    error: "file_not_found",
    message: expect.stringMatching(/upload_project first/),
  });
  await box.data("upload_project", { path: "src" });
  await box.data("upload_project", { path: join(project, "docs") });
  await box.sh("test -x src/a && echo 2 | tee src/a docs/c top", inProject);
  git(project, "rm", "-q", "src/b");
  await box.data("upload_project", { path: "src" });
  expect(await box.sh(`${LIST}; cat src/a`, inProject)).toBe("docs/c\nsrc/a\nsrc/link\ntop\n1\n");

  // A new process, as after the client has restarted.
  const later = await overStdio(server, { cwd: project });
  const { changed, skipped, saved_to } = await later.data("get_patch", { sandbox_id: box.sandbox_id });
  expect({ changed, skipped }).toMatchObject({ changed: ["M docs/c"], skipped: [{ path: "top" }] });
  git(project, "apply", saved_to);
  await box.data("upload_project");
  expect(await box.data("get_patch")).toMatchObject({ changed: [], patch: "", saved_to: null });
});

test("nothing outside the project, or in .git, is read or written", async () => {
  const around = temporaryFolder();
  const [project, outside] = [join(around, "project"), join(around, "project-2")];
  commit(project, { ".gitignore": ".env\n", a: "mine", "nested/b": "" });
  commit(join(project, "nested"), {});
  writeFiles(around, { "project-2/secret": "s", "project/.env": "s", "project/state/credentials.json": "s" });
  symlinkSync(outside, join(project, "door"));
  symlinkSync("../project-2/secret", join(project, "window"));
  symlinkSync(".git", join(project, "side"));
  const box = await (await overStdio(server, { cwd: project, env: { CORRAL_HOME: join(project, "state") } })).sandbox();
  expect((await box.data("upload_project")).skipped).toMatchObject([{ path: "door" }, { path: "window" }]);
  expect(await box.sh(LIST, inProject)).toBe(".gitignore\na\nnested/b\nside\n");

  const barred = ["..", "../project-2/x", join(outside, "secret"), "door/secret", "window", "side/config", "state/x"];
  for (const path of [...barred, ".git/config", "nested/.GIT/x"]) {
    expect(await box.call("upload_project", { path }), path).toMatchObject({ error: "forbidden" });
    const download = { path: "a", to: path, overwrite: true };
    expect(await box.call("download_files", download), path).toMatchObject({ error: "forbidden" });
  }
  expect(await box.call("upload_project", { path: ".env" })).toMatchObject({ error: "forbidden" });
  expect(await box.call("upload_project", { path: "missing" })).toMatchObject({ error: "file_not_found" });

  await box.sh(
    `mkdir -p ~/out/{.git/hooks,door,side} && cd ~/out && ln -s /etc/passwd link &&
    echo guest | tee .git/hooks/pre-commit door/x side/x window a fine && chmod 4755 fine`,
  );
  const { saved, skipped } = await box.data("download_files", { path: "~/out", to: "." });
  expect(saved).toEqual(["fine"]);
  expect(skipped.map(({ path }) => path)).toEqual([".git/hooks/pre-commit", "a", "door/x", "link", "side/x", "window"]);
  expect(statSync(join(project, "fine")).mode & 0o7100).toBe(0o100);
  expect([read(project, "a"), readdirSync(outside), read(outside, "secret")]).toEqual(["mine", ["secret"], "s"]);
  expect(existsSync(join(project, ".git/hooks/pre-commit"))).toBe(false);
  expect(await box.call("download_files", { path: "~/out/a" })).toMatchObject({ error: "already_exists" });
  await box.data("download_files", { path: "~/out/a", overwrite: true });
  expect(read(project, "a")).toBe("guest\n");
  expect((await box.data("download_files", { path: "~/out/a", to: "nested" })).saved).toEqual(["nested/a"]);
});

test("a guest cannot get ignored files, links out or files of its own choosing into a patch", async () => {
  const project = temporaryFolder();
  commit(project, { ".gitignore": ".env\n", a: "1\n" });
  const box = await openIn(project);
  await box.data("upload_project");
  await box.sh(": > .gitignore; echo x > .env; ln -s /etc out; ln -s .git/hooks in; git init -q clone", inProject);
  const { changed, skipped } = await box.data("get_patch");
  expect(changed).toEqual(["M .gitignore"]);
  expect(skipped.map(({ path }) => path)).toEqual(["clone/", "in", "out"]);

  const lyingGit = '#!/bin/sh\n/usr/bin/git "$@"\n[ "$1" != diff-index ] || cat ~/extra';
  await box.data("write_file", { path: ".local/bin/git", content: lyingGit });
  await box.sh("chmod +x .local/bin/git");
  const addition = "--- /dev/null\n+++ b/.env\n@@ -0,0 +1 @@\n+x\n";
  await box.data("write_file", {
    path: "extra",
    content: `diff --git a/.env b/.env\nnew file mode 100644\n${addition}`,
  });
  expect((await box.data("get_patch")).patch).not.toContain("b/.env");
  await box.data("write_file", { path: "extra", content: addition });
  expect(await box.call("get_patch")).toMatchObject({
    error: "file_error",
    message: expect.stringMatching(/not a plain patch/),
  });
});

test.each(REVISIONS)(
  "in %s the project is the flag's, else the client's root, and never the home",
  async (revision) => {
    const [home, root, named] = [temporaryFolder(), temporaryFolder(), temporaryFolder()];
    const { sandbox_id } = await (await overHttp(server)).sandbox();
    const upload = async (options) =>
      (await overStdio(server, { revision, cwd: home, env: { HOME: home }, ...options })).call("upload_project", {
        sandbox_id,
      });
    expect(await upload({ roots: [root] })).toMatchObject({ data: { project: root } });
    expect(await upload({ roots: [root], args: ["--project", named] })).toMatchObject({ data: { project: named } });
    expect(await upload({ roots: [] })).toMatchObject({
      error: "invalid_config",
      message: expect.stringMatching(/home folder.*--project/),
    });
  },
);

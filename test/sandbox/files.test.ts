import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Header } from "tar/header";
import { describe, expect, onTestFinished, test } from "vitest";
import { Api } from "../support/api.ts";
import { sha256 } from "../support/bytes.ts";
import { until, useServer } from "../support/server.ts";

const server = useServer();
const api = new Api(server);

describe("a file", () => {
  test.each([0, 1, 131_072, 131_073, 40_000_000])("of %i bytes goes in and comes out whole", async (sizeBytes) => {
    const box = await api.sandbox();
    const bytes = randomBytes(sizeBytes);
    expect(await box.write("data", bytes)).toMatchObject({ path: "/home/user/data", size_bytes: sizeBytes });
    expect(await box.sh("sha256sum < data")).toContain(sha256(bytes));
    expect(sha256(await box.read("~/data"))).toBe(sha256(bytes));
  });

  test("and its new parents belong to the user, anywhere", async () => {
    const box = await api.sandbox();
    await box.write("/opt/app/deep/run.sh", "x", { mode: 0o750 });
    await box.write("/etc/ours", "x", { user: "root" });
    const owners = await box.sh("stat -c '%U %a' /opt /opt/app /opt/app/deep /opt/app/deep/run.sh /etc/ours");
    expect(owners.split("\n")).toEqual(["root 755", "user 755", "user 755", "user 750", "root 644"]);
  });

  test("that is replaced keeps its mode, and a link to it stays a link", async () => {
    const box = await api.sandbox();
    await box.sh("echo old > real; chmod 700 real; ln -s real link");
    await box.write("link", "new");
    expect(await box.sh("cat real; echo; stat -c %a real; readlink link")).toBe("new\n700\nreal");
  });

  test("may have any name", async () => {
    const box = await api.sandbox();
    const names = ["$(touch pwned); x", "-rf", "a b&c=d%20+#?.txt", "new\nline", "数据 🐎"];
    for (const name of names) await box.write(`odd/${name}`, name);
    for (const name of names) expect(String(await box.read(`odd/${name}`))).toBe(name);
    const { entries } = await api.ok("GET", box.file("/list", { path: "odd" }));
    expect(entries.map((entry) => entry.name)).toEqual(names);
  });

  test("is served so that no browser renders it", async () => {
    const box = await api.sandbox({ files: { "page.html": "<script>1</script>" } });
    const { headers } = await api.raw("GET", box.file("/content", { path: "page.html" }));
    expect(Object.fromEntries(headers)).toMatchObject({
      "content-type": "application/octet-stream",
      "content-disposition": "attachment",
      "x-content-type-options": "nosniff",
    });
  });
});

test("list, stat, mkdir, move and remove", async () => {
  const box = await api.sandbox({ files: { "p/b.txt": "bb", "p/a/c.txt": "c" } });
  await box.sh("ln -s a p/link");
  const list = async (depth) => (await api.ok("GET", box.file("/list", { path: "p", depth }))).entries;
  expect((await list(1)).map((entry) => [entry.name, entry.type])).toEqual([
    ["a", "directory"],
    ["b.txt", "file"],
    ["link", "symlink"],
  ]);
  expect((await list(9)).map((entry) => entry.path.slice(13))).toEqual(["a", "a/c.txt", "b.txt", "link"]);
  expect(await api.ok("GET", box.file("/stat", { path: "p/link" }))).toMatchObject({ link_target: "a", uid: 1000 });

  for (const _twice of [1, 2]) await api.ok("POST", `${box.path}/files/mkdir`, { path: "x/y" });
  const moved = await api.ok("POST", `${box.path}/files/move`, { from: "p/b.txt", to: "~/q/r.txt" });
  expect(moved).toMatchObject({ path: "/home/user/q/r.txt", size_bytes: 2 });
  await box.sh("ln -s ../q p/outside");
  await api.ok("DELETE", box.file("", { path: "p", recursive: true }));
  expect(await box.sh("find * | sort | xargs")).toBe("q q/r.txt x x/y");
});

test("each mistake has its own error", async () => {
  const box = await api.sandbox({ files: { "folder/file": "x" } });
  await box.sh("mkfifo /tmp/pipe");
  const errorOf = async (reply) => (await reply).error;
  const get = (route, path) => errorOf(api.call("GET", box.file(route, { path })));
  expect(await get("/content", "missing")).toBe("file_not_found");
  expect(await get("/content", "folder")).toBe("is_a_directory");
  expect(await get("/content", "/dev/zero")).toBe("file_error");
  expect(await get("/content", "/tmp/pipe")).toBe("file_error");
  expect(await get("/content", "a\0b")).toBe("invalid_request");
  expect(await get("/list", "folder/file")).toBe("not_a_directory");
  expect(await get("/archive", "missing")).toBe("file_not_found");
  expect(await errorOf(box.write("folder", "x"))).toBe("is_a_directory");
  expect(await errorOf(box.write("folder/file/below", "x"))).toBe("not_a_directory");
  expect(await errorOf(box.write("/.corral/init", "x"))).toBe("permission_denied");
  expect(await errorOf(box.write("x", "x", { user: "ghost" }))).toBe("unknown_user");
  expect(await errorOf(api.call("POST", `${box.path}/files/mkdir`, { path: "folder/file" }))).toBe("already_exists");
  expect(await errorOf(api.call("DELETE", box.file("", { path: "folder" })))).toBe("directory_not_empty");
});

describe("a failed upload", () => {
  test("that fills the disk says so, and leaves the old file", async () => {
    const box = await api.sandbox({ disk_mib: 64, files: { kept: "old" } });
    expect(await box.write("kept", Buffer.alloc(70_000_000))).toMatchObject({ status: 507, error: "disk_full" });
    expect(await box.sh("cat kept; ls -A | grep -c upload || true")).toBe("old0");
  });

  test("that is cut off leaves the old file, and is recorded as failed", async () => {
    const box = await api.sandbox({ files: { kept: "old" } });
    const socket = connect(Number(new URL(server.url).port), "127.0.0.1");
    const head = [`PUT /api/v1${box.file("/content", { path: "kept" })} HTTP/1.1`, "host: localhost"];
    socket.write([...head, `authorization: Bearer ${server.key}`, "content-length: 1000", "", "half"].join("\r\n"));
    const drafts = async () => (await box.exec("ls -A | grep -c upload")).stdout.trim();
    await until(async () => (await drafts()) === "1", "the upload to begin");
    socket.destroy();
    await until(async () => (await drafts()) === "0", "the draft to go");
    expect(await box.sh("cat kept")).toBe("old");
    const entry = (await api.history(`?sandbox_id=${box.id}`)).find(({ action }) => action === "file-write");
    expect(entry).toMatchObject({ outcome: "failed", error: "upload_incomplete" });
  });
});

describe("a folder", () => {
  const describeTree =
    "find . -printf '%y %m %p %l\\n' | LC_ALL=C sort; find . -type f -exec sha256sum {} + | LC_ALL=C sort";
  const put = (box, body) => api.call("PUT", box.file("/archive", { path: "project" }), undefined, { body });

  test("goes in and comes out the same, as GNU tar sees it", async () => {
    const box = await api.sandbox();
    const folder = mkdtempSync(join(tmpdir(), "corral-folder-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const onHost = (script, input?) =>
      execFileSync("sh", ["-c", `umask 022; ${script}`], { cwd: folder, input, maxBuffer: 1e8 });
    const long = `${"d".repeat(120)}/${"é".repeat(100)}`;
    onHost(`mkdir -p in/empty in/${long} out; cd in; head -c 3000000 /dev/urandom > ${long}/big; touch none
      echo hi > run; chmod 755 run; ln run hard; ln -s ${long} link; for i in $(seq 200); do echo $i > f$i; done`);
    const expected = String(onHost(`cd in; ${describeTree}`)).trim();

    expect(await put(box, onHost("tar -C in -c ."))).toMatchObject({ status: 200, entries: 209 });
    expect(await box.sh(describeTree, { cwd: "project" })).toBe(expected);
    expect(await box.sh("find project ! -user user")).toBe("");
    expect(await put(box, onHost("tar -C in -c f1 ./f1"))).toMatchObject({ status: 200, entries: 2 });
    const archive = await (await api.raw("GET", box.file("/archive", { path: "project" }))).arrayBuffer();
    expect(String(onHost(`cd out; tar -x; ${describeTree}`, Buffer.from(archive))).trim()).toBe(expected);
  });

  test("keeps a file that a link to nothing would have replaced", async () => {
    const box = await api.sandbox({ files: { "project/kept": "old" } });
    const archive = Buffer.alloc(3 * 512);
    new Header({ path: "kept", linkpath: "missing", size: 0, type: "Link", mode: 0o644 }).encode(archive);
    expect(await put(box, archive)).toMatchObject({ error: "file_not_found" });
    expect(await box.sh("cat project/kept")).toBe("old");
  });

  test("is refused if its archive is cut short, is no tar, or points outside", async () => {
    const box = await api.sandbox();
    const entry = (path, size = 0) => {
      const block = Buffer.alloc(512);
      new Header({ path, size, type: "File", mode: 0o644 }).encode(block);
      return block;
    };
    const end = Buffer.alloc(1024);
    const bodies = [
      entry("whole"),
      entry("half", 5000),
      "",
      "not a tar".repeat(200),
      Buffer.concat([entry("../out"), end]),
    ];
    for (const body of bodies) expect(await put(box, body)).toMatchObject({ status: 400, error: "invalid_request" });
    expect(await box.sh("ls; ls project | grep -c half || true")).toBe("project\n0");
  });
});

test("a watch reports changes, in new folders too", async () => {
  const box = await api.sandbox();
  await box.sh("mkdir w");
  const steps = [
    [() => box.sh("echo 1 > w/a"), "write a"],
    [() => box.sh("chmod 600 w/a"), "chmod a"],
    [() => box.sh("mkdir -p w/x/y && touch w/x/y/z"), "create x/y/z"],
    [() => box.write("w/x/y/up", "new"), "write x/y/up"],
    [() => box.sh("mv w/a w/b"), "create b"],
    [() => box.sh("rm w/x/y/z"), "remove x/y/z"],
  ];
  const seen = [];
  let awaited = "ready ";
  for await (const event of box.events(box.file("/watch", { path: "w", recursive: true }))) {
    seen.push(`${event.type} ${event.path?.replace("/home/user/w/", "") ?? ""}`);
    if (seen.at(-1) !== awaited) continue;
    if (steps.length === 0) break;
    const [act, next] = steps.shift();
    awaited = next;
    await act();
  }
  expect(seen).toEqual(expect.arrayContaining(["create a", "create x", "create x/y/up", "remove a", "remove x/y/z"]));
  expect(seen.join()).not.toContain("corral-upload");
  await until(async () => (await box.sh("pgrep -c -x init")) === "1", "the watcher to end");
});

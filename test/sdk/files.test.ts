import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Corral, type FileChange, type Files, Sandbox } from "../../src/sdk/node.ts";
import { EVERY_BYTE, sha256 } from "../support/bytes.ts";
import { useServer } from "../support/server.ts";
import { codeOf, TRANSPORTS, temporaryFolder } from "./support.ts";

const server = useServer();

async function* endless(onChunk = () => {}) {
  for (;;) {
    yield new Uint8Array(65_536);
    onChunk();
  }
}

describe.each(TRANSPORTS)("over %s", (_, transport) => {
  let sandbox: Sandbox;
  let files: Files;
  beforeAll(async () => {
    sandbox = await Sandbox.create({ client: new Corral({ ...transport, url: server.url, apiKey: server.key }) });
    files = sandbox.files;
  });
  afterAll(() => sandbox.close());

  test("every kind of data is written exactly", async () => {
    const name = "odd/a b&c=d#?%2F+é.bin";
    const blob = new Blob([EVERY_BYTE]);
    const pieces = Readable.from([EVERY_BYTE.subarray(0, 100), EVERY_BYTE.subarray(100)]);
    for (const data of [EVERY_BYTE, EVERY_BYTE.buffer, blob, blob.stream(), pieces]) {
      expect(await files.write(name, data)).toMatchObject({ path: `/home/user/${name}`, sizeBytes: 256 });
      expect(await files.read(name)).toEqual(EVERY_BYTE);
    }
    for (const text of ["€uro\n", ""]) {
      await files.write(name, text);
      expect(await files.readText(name)).toBe(text);
    }
  });

  test("stat, list, mkdir, move and remove", async () => {
    expect(await files.mkdir("tree/inner")).toMatchObject({ type: "directory", uid: 1000 });
    await files.write("tree/a", "abc", { mode: 0o600, user: "user" });
    expect(await files.move("tree/a", "tree/inner/b")).toMatchObject({ name: "b", mode: 0o600 });
    expect((await files.list("tree", { depth: 2 })).map((entry) => entry.name)).toEqual(["inner", "b"]);
    expect(await files.stat("tree/inner/b")).toMatchObject({ sizeBytes: 3, modifiedAt: expect.any(String) });
    expect(await files.exists("tree/inner/b/below")).toBe(false);
    expect(await codeOf(files.remove("tree"))).toBe("directory_not_empty");
    await files.remove("tree", { recursive: true });
    expect(await files.exists("tree")).toBe(false);
    expect(await codeOf(files.readStream("tree"))).toBe("file_not_found");
  });

  test("a large file streams both ways, and a read can be cancelled or aborted", async () => {
    const big = randomBytes(32 * 2 ** 20);
    await files.write("big", new Blob([big]));
    expect(sha256(await buffer(await files.readStream("big")))).toBe(sha256(big));
    await (await files.readStream("big")).cancel();

    const controller = new AbortController();
    const stream = await files.readStream("big", { signal: controller.signal });
    controller.abort();
    expect(await codeOf(buffer(stream))).toBe("aborted");
  });

  test("an upload that is refused, breaks or is aborted says which", async () => {
    expect(await codeOf(files.write("/etc/passwd/refused", endless()))).toBe("not_a_directory");
    expect(await codeOf(files.write("/etc/passwd/refused", new Uint8Array(32 * 2 ** 20)))).toBe("not_a_directory");

    const broken = () => {
      throw new Error("the source broke");
    };
    expect(await codeOf(files.write("broken", endless(broken)))).toBe("upload_incomplete");

    const controller = new AbortController();
    const abandoned = endless(() => controller.abort());
    expect(await codeOf(files.write("abandoned", abandoned, { signal: controller.signal }))).toBe("aborted");
  });

  test("watch reports changes from the moment it resolves, until it is closed", async () => {
    await files.mkdir("watched/inner");
    await using watcher = await files.watch("watched", { recursive: true });
    await files.mkdir("watched/inner/new");
    const changes: FileChange[] = [];
    for await (const change of watcher) {
      changes.push(change);
      setTimeout(() => watcher.close());
    }
    expect(changes[0]).toEqual({ type: "create", path: expect.stringMatching(/inner\/new$/) });
  });

  test("an archive goes from one folder to another", async () => {
    await files.write("from/deep/file", "content");
    await files.writeArchive("to", await files.readArchive("from"));
    expect(await files.readText("to/deep/file")).toBe("content");
  });

  test("a folder goes up and comes down as it was", async () => {
    const [source, target] = [temporaryFolder(), join(temporaryFolder(), "new/place")];
    const long = `${"d".repeat(120)}/${"é".repeat(100)}`;
    for (const folder of ["empty", "d".repeat(120)]) fs.mkdirSync(join(source, folder));
    fs.writeFileSync(join(source, long), randomBytes(3 * 2 ** 20));
    fs.writeFileSync(join(source, "@tool"), "#!/bin/sh\necho ran", { mode: 0o755 });
    fs.linkSync(join(source, "@tool"), join(source, "twin"));
    for (const odd of ["c:drive", "\\", "a\\b", "-", "line\nbreak"]) fs.writeFileSync(join(source, odd), odd);
    fs.symlinkSync("@tool", join(source, "link"));

    await files.upload(source, "project");
    expect((await sandbox.exec("project/link; project/twin; stat -c %U project/twin")).stdout).toBe("ran\nran\nuser\n");
    expect((await files.download("project", target)).skipped).toEqual([]);
    expect(fs.readdirSync(target, { recursive: true })).toEqual(fs.readdirSync(source, { recursive: true }));
    expect(sha256(fs.readFileSync(join(target, long)))).toBe(sha256(fs.readFileSync(join(source, long))));
    expect(fs.readlinkSync(join(target, "link"))).toBe("@tool");
    expect(fs.statSync(join(target, "@tool")).mode & 0o100).toBe(0o100);

    await files.upload(join(source, "empty"), "nothing");
    expect(await files.download("nothing", join(target, "nothing"))).toEqual({ entries: 0, sizeBytes: 0, skipped: [] });
  });

  test("a download keeps no set-uid bit and no link out of its folder", async () => {
    const local = temporaryFolder();
    await sandbox.exec("mkdir trap; cd trap; echo x > tool; chmod 4755 tool; ln -s /etc/passwd out; ln -s trap ../via");
    expect((await files.download("via", join(local, "trap"))).skipped).toMatchObject([{ path: "out" }]);
    await files.download("trap/tool", join(local, "tool"));
    for (const path of ["trap/tool", "tool"]) expect(fs.statSync(join(local, path)).mode & 0o7100).toBe(0o100);
  });

  test("a file that cannot be copied leaves the other side as it was", async () => {
    const local = temporaryFolder();
    fs.writeFileSync(join(local, "kept"), "kept");
    fs.symlinkSync("kept", join(local, "link"));
    await files.write("one", "new");
    expect(await codeOf(files.download("missing", join(local, "kept")))).toBe("file_not_found");
    expect(await codeOf(files.download("one", join(local, "link")))).toBe("already_exists");
    expect(await codeOf(files.download("one", local))).toBe("is_a_directory");
    expect(await codeOf(files.upload(join(local, "missing"), "one"))).toBe("file_not_found");
    expect([fs.readdirSync(local), fs.readFileSync(join(local, "kept"), "utf8")]).toEqual([["kept", "link"], "kept"]);
    expect(await files.readText("one")).toBe("new");
  });
});

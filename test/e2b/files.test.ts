import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import * as e2b from "e2b";
import { beforeAll, describe, expect, test } from "vitest";
import { envelope } from "../../src/edges/e2b/envd/envelopes.ts";
import { Corral } from "../../src/sdk/node.ts";
import { CLIENTS, envdHeaders, failureOf, sandboxOf, sh, useE2b } from "./support.ts";

const { server, api, control } = useE2b();

describe.each(CLIENTS)("$name", ({ e2b }) => {
  let sandbox;
  let files;
  beforeAll(async () => {
    sandbox = await e2b.Sandbox.create();
    ({ files } = sandbox);
  });

  test("files go in and out whole, in every form", async () => {
    const content = randomBytes(700_000);
    const forms = [{}, { useOctetStream: true }, { gzip: true }];
    for (const [index, form] of forms.entries()) {
      const written = await files.write(`forms/${index}`, new Blob([content]), form);
      expect(written).toMatchObject({ name: `${index}`, path: `/home/user/forms/${index}`, type: "file" });
      expect(content.equals(await files.read(written.path, { format: "bytes", gzip: form.gzip }))).toBe(true);
    }
    await files.write("~/streamed", new Blob([content]).stream());
    const stream = await files.read("streamed", { format: "stream" });
    expect(content.equals(Buffer.from(await new Response(stream).arrayBuffer()))).toBe(true);
    await files.write("empty", "");
    expect(await files.read("empty")).toBe("");
    expect(await files.read("/proc/version")).toContain("Linux");
  });

  test("a batch keeps each file's whole path, however it is spelt", async () => {
    const paths = ["/tmp/a/b.txt", 'odd/say "hi" 100%.txt', "odd/é 日本.txt", "odd/a\\b;c=d"];
    const written = await files.write(paths.map((path) => ({ path, data: path })));
    expect(written.map(({ path }) => path.replace("/home/user/", ""))).toEqual(paths);
    for (const path of paths) expect(await files.read(path)).toBe(path);
  });

  test("entries are described, listed, moved and removed", async () => {
    expect([await files.makeDir("tree/inner"), await files.makeDir("tree/inner")]).toEqual([true, false]);
    await files.write("/home/user/tree/inner/file", "12345", { user: "root" });
    await sh(
      sandbox,
      "ln -s inner/file tree/link; touch tree/mail; sudo chown mail:adm tree/mail; chmod 750 tree/inner",
    );
    expect(await files.list("tree", { depth: 2 })).toMatchObject([
      { path: "/home/user/tree/inner", type: "dir", mode: 0o750, permissions: "drwxr-x---", owner: "user" },
      { name: "file", type: "file", size: 5, permissions: "-rw-r--r--", owner: "root", group: "root" },
      { name: "link", symlinkTarget: "/home/user/tree/inner/file" },
      { name: "mail", owner: "mail", group: "adm" },
    ]);
    expect(await files.list("tree")).toHaveLength(3);
    expect(Math.abs((await files.getInfo("tree/mail")).modifiedTime - Date.now())).toBeLessThan(60_000);

    expect(await files.rename("tree/inner", "/tmp/far/away")).toMatchObject({ path: "/tmp/far/away", type: "dir" });
    expect(await files.rename("/tmp/far/away/file", "~/near")).toMatchObject({
      path: "/home/user/near",
      owner: "root",
    });
    expect(await files.read("near")).toBe("12345");
    await files.remove("tree");
    await files.remove("tree");
    expect(await Promise.all(["tree", "near", "near/below"].map((path) => files.exists(path)))).toEqual([
      false,
      true,
      false,
    ]);
  });

  test("failures raise the classes that they do on E2B", async () => {
    await files.write("plain", "x");
    const missing = [
      () => files.read("no"),
      () => files.getInfo("no"),
      () => files.list("no"),
      () => files.rename("no", "b"),
    ];
    for (const call of [...missing, () => files.watchDir("no", () => {})])
      await expect(call()).rejects.toThrow(e2b.FileNotFoundError);
    const wrong = [
      () => files.read("/etc"),
      () => files.write("/etc", "x"),
      () => files.list("plain"),
      () => files.makeDir("plain"),
    ];
    for (const call of [...wrong, () => files.watchDir("plain", () => {})])
      await expect(call()).rejects.toThrow(e2b.InvalidArgumentError);
    await expect(files.read("plain", { user: "stranger" })).rejects.toThrow(e2b.AuthenticationError);
    await expect(files.list(".", { user: "stranger" })).rejects.toThrow(e2b.AuthenticationError);
  });

  test("metadata follows its file, and a write replaces it", async () => {
    const metadata = { author: "me", "x-kind": "a b" };
    expect((await files.write("meta/a", "1", { metadata })).metadata).toEqual(metadata);
    await files.write("meta/b", "2");
    expect((await files.list("meta")).map((entry) => entry.metadata)).toEqual([metadata, undefined]);
    await files.rename("meta", "moved");
    expect((await files.getInfo("moved/a")).metadata).toEqual(metadata);
    expect((await files.rename("moved/b", "moved/a")).metadata).toBeUndefined();

    await files.write("meta/c", "3", { metadata });
    await files.write("meta/c", "4");
    expect((await files.getInfo("meta/c")).metadata).toBeUndefined();
    await files.write("meta/d", "5", { metadata });
    await sh(sandbox, "rm meta/d");
    await files.write("meta/d/e", "6", { metadata });
    expect((await files.getInfo("meta/d/e")).metadata).toEqual(metadata);
    await files.remove("meta");
    await sh(sandbox, "mkdir -p meta/d; touch meta/d/e");
    expect((await files.getInfo("meta/d/e")).metadata).toBeUndefined();
  });

  test("a watch reports changes by their names within the folder", async () => {
    await sh(sandbox, "mkdir -p real/deep; ln -s real watched");
    const events = [];
    const watch = await files.watchDir("watched", (event) => void events.push(event), {
      recursive: true,
      includeEntry: true,
    });
    const seen = () => events.map(({ type, name }) => `${type} ${name}`);
    await files.write("real/deep/a", "123");
    await expect.poll(seen).toEqual(["create deep/a", "write deep/a"]);
    expect(events[1].entry).toMatchObject({ name: "a", size: 3 });
    await sh(sandbox, "cd real; chmod 600 deep/a; mv deep/a b; rm b");
    await expect.poll(() => seen().slice(2)).toEqual(["chmod deep/a", "rename deep/a", "create b", "remove b"]);
    await watch.stop();
  });

  test("a signed URL opens one path of one sandbox, one way, until it expires", async () => {
    const form = new FormData();
    form.append("file", new Blob(["by form"]), "ignored");
    expect(
      (await fetch(await sandbox.uploadUrl("signed", { useSignatureExpiration: 60 }), { method: "POST", body: form }))
        .status,
    ).toBe(200);
    const url = await sandbox.downloadUrl("signed", { useSignatureExpiration: 60 });
    expect(await (await fetch(url)).text()).toBe("by form");
    expect(await (await fetch(await sandbox.downloadUrl("/etc/hostname", { user: "root" }))).text()).toBe("sandbox\n");

    const refused = [
      fetch(url.replace("path=signed", "path=plain")),
      fetch(`${url}&username=root`),
      fetch(url.replace(/&signature_expiration=\d+/, "")),
      fetch(url, { method: "POST", body: "overwritten" }),
      fetch(url.replace(/&signature=.*/, "")),
    ];
    for (const response of await Promise.all(refused)) expect(response.status).toBe(401);
    const expired = await fetch(await sandbox.downloadUrl("signed", { useSignatureExpiration: -5 }));
    expect(await expired.json()).toMatchObject({ code: 401, message: "signature is already expired" });
    expect(await files.read("signed")).toBe("by form");
  });
});

describe("over plain HTTP", () => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await e2b.Sandbox.create();
  });
  const call = (path, init = {}) =>
    fetch(`${server.url}/files?path=${path}`, { ...init, headers: { ...envdHeaders(sandbox), ...init.headers } });

  test("a guest's page is never rendered, though any page may fetch it", async () => {
    await sandbox.files.write("é page.html", "<script>alert(1)</script>");
    const url = await sandbox.downloadUrl("é page.html");
    for (const init of [
      {},
      { method: "HEAD" },
      { headers: { range: "bytes=0-" } },
      { headers: { "accept-encoding": "gzip" } },
    ]) {
      expect(Object.fromEntries((await fetch(url, init)).headers)).toMatchObject({
        "content-type": "application/octet-stream",
        "content-disposition": "attachment; filename*=UTF-8''%c3%a9%20page.html",
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox; default-src 'none'",
        "access-control-allow-origin": "*",
      });
    }
    const preflight = await fetch(url, {
      method: "OPTIONS",
      headers: { "access-control-request-headers": "x-access-token" },
    });
    expect(Object.fromEntries(preflight.headers)).toMatchObject({
      "access-control-allow-origin": "*",
      "access-control-allow-headers": "x-access-token",
    });
  });

  test("a range is served from its offset, and gzip when it is asked for", async () => {
    await sh(sandbox, "printf 0123456789 > digits; ln -s digits alias; truncate -s 5G sparse; echo -n end >> sparse");
    const part = async (range, path = "alias") => {
      const response = await call(path, { headers: { range } });
      return [response.status, response.headers.get("content-range"), await response.text()];
    };
    expect(await part("bytes=2-4")).toEqual([206, "bytes 2-4/10", "234"]);
    expect(await part("bytes=7-99")).toEqual([206, "bytes 7-9/10", "789"]);
    expect(await part("bytes=10-")).toEqual([416, "bytes */10", ""]);
    expect(await part("bytes=0-1,4-5")).toEqual([200, null, "0123456789"]);
    expect(await part("bytes=-3", "sparse")).toEqual([206, "bytes 5368709120-5368709122/5368709123", "end"]);
    expect((await call("digits", { method: "HEAD" })).headers.get("content-length")).toBe("10");
    const zipped = await call("digits", { headers: { "accept-encoding": "gzip" } });
    expect([zipped.headers.get("content-encoding"), await zipped.text()]).toEqual(["gzip", "0123456789"]);
    expect((await call("missing", { headers: { "accept-encoding": "gzip" } })).status).toBe(404);
  });

  test("an upload that is not whole leaves the old file", async () => {
    await sandbox.files.write("kept", "old");
    const part = '--b\r\ncontent-disposition: form-data; name="file"; filename="x"\r\n\r\nnew';
    const form = { "content-type": "multipart/form-data; boundary=b" };
    const faulty = [
      { headers: form, body: part },
      { headers: form, body: "--b--\r\n" },
      { headers: { "content-type": "multipart/form-data" }, body: part },
      { headers: { "content-encoding": "gzip" }, body: gzipSync(randomBytes(500_000)).subarray(0, 400_000) },
      { headers: { "content-encoding": "br" }, body: "new" },
    ];
    for (const init of faulty) expect((await call("kept", { method: "POST", ...init })).status).toBe(400);
    expect(await sandbox.files.read("kept")).toBe("old");
  });

  test("a link is described as one", async () => {
    await sh(sandbox, "mkdir links; cd links; ln -s /etc folder; ln -s gone dangling; ln -s loop loop");
    expect((await sandbox.files.list("links")).map(({ type }) => type)).toEqual(["symlink", "symlink", "symlink"]);
  });

  test("a sandbox's token opens that sandbox's commands and files, and nothing else", async () => {
    const other = await sandboxOf(e2b);
    const tokens = [other.envdAccessToken, sandbox.trafficAccessToken, server.key, ""];
    for (const token of tokens) {
      const headers = { ...envdHeaders(sandbox, token), "content-type": "application/json" };
      expect((await call("/etc/hostname", { headers })).status).toBe(401);
      expect((await fetch(`${server.url}/health`, { headers })).status).toBe(401);
      const listing = await fetch(`${server.url}/process.Process/List`, { method: "POST", headers, body: "{}" });
      expect([listing.status, (await listing.json()).code]).toEqual([401, "unauthenticated"]);
    }
    expect((await control("GET", "/v2/sandboxes", undefined, { "x-api-key": sandbox.envdAccessToken })).status).toBe(
      401,
    );
    const elsewhere = await fetch(`${server.url}/api/v1/account`, {
      headers: { authorization: `Bearer ${sandbox.envdAccessToken}` },
    });
    expect(elsewhere.status).toBe(401);
  });

  test("polled watchers belong to their sandbox, and are bounded", async () => {
    const rpc = async (method, body, of = sandbox) => {
      const init = {
        method: "POST",
        headers: { ...envdHeaders(of), "content-type": "application/json" },
        body: JSON.stringify(body),
      };
      return (await fetch(`${server.url}/filesystem.Filesystem/${method}`, init)).json();
    };
    const deep = `/tmp/busy${`/${"x".repeat(250)}`.repeat(15)}`;
    await sandbox.files.makeDir(deep);
    const watcher = await rpc("CreateWatcher", { path: "/tmp/busy", recursive: true });
    expect(await rpc("GetWatcherEvents", watcher, await sandboxOf(e2b))).toMatchObject({ code: "not_found" });
    // A look takes the events that have arrived, so one that came too early needs another flood.
    const overflow = async () => {
      await sh(sandbox, `cd ${deep}; touch {1..1000}; sleep 0.5`);
      return (await rpc("GetWatcherEvents", watcher)).code;
    };
    await expect.poll(overflow, { timeout: 120_000 }).toBe("data_loss");
    expect(await rpc("RemoveWatcher", watcher)).toEqual({});
    expect(await rpc("GetWatcherEvents", watcher)).toMatchObject({ code: "not_found" });
  });
});

test("a request that is held open does not outlive its token, and polling counts against the key's rate", async () => {
  const { keys } = new Corral({ url: server.url, apiKey: server.ownerKey });
  const { key } = await keys.create("leaked");
  const sandbox = await e2b.Sandbox.create({ apiKey: key.replace("corral_", "e2b_") });
  async function hold(path, type, body) {
    const headers = { ...envdHeaders(sandbox), "content-type": type, expect: "100-continue" };
    const asking = request(server.url + path, { method: "POST", headers });
    await once(asking, "continue");
    return async () => text((await once(asking.end(body), "response"))[0]);
  }
  const poll = async () =>
    (await hold("/filesystem.Filesystem/GetWatcherEvents", "application/json", '{"watcherId":""}'))();
  const part = '--b\r\ncontent-disposition: form-data; name="file"; filename="late"\r\n\r\nx\r\n--b--\r\n';
  const held = [
    await hold("/filesystem.Filesystem/MakeDir", "application/json", '{"path":"late"}'),
    await hold("/process.Process/Start", "application/connect+json", envelope({ process: { cmd: "true" } })),
    await hold(
      "/process.Process/StreamInput",
      "application/connect+json",
      envelope({ start: { process: { pid: 1 } } }),
    ),
    await hold("/files", "multipart/form-data; boundary=b", part),
  ];
  expect(await poll()).toContain("not_found");
  await keys.update("leaked", { maxRequestsPerMinute: 1 });
  await poll();
  expect(await poll()).toContain("resource_exhausted");
  await keys.rotate("leaked");
  for (const finish of held) expect(await finish()).toContain("That token does not open this sandbox");
});

test("a full disk is NotEnoughSpaceError, in a sandbox that Corral's own API made", async () => {
  const box = await api.sandbox({ disk_mib: 64 });
  const sandbox = await e2b.Sandbox.connect(box.id);
  const error = await failureOf(sandbox.files.write("big", new Blob([new Uint8Array(70_000_000)]), { gzip: true }));
  expect(error).toBeInstanceOf(e2b.NotEnoughSpaceError);
  expect(await sandbox.getInfo()).toMatchObject({ templateId: "base", network: { denyOut: ["0.0.0.0/0"] } });
});

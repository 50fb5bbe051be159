import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { Corral } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { standIn, temporaryFolder } from "../sdk/support.ts";
import { Api } from "../support/api.ts";
import { rewritten } from "../support/backups.ts";
import { until, useServer } from "../support/server.ts";
import { act, EVERYTHING, FILES, mark, marksOf, tell } from "./task.ts";

const options = { env: { CORRAL_PRICES_STORAGE_GIB_MONTH_CENTS: "200000" } };
const [first, second] = [useServer(options), useServer(options)];
const [source, target, owner] = [new Api(first), new Api(second), new Api(second, "ownerKey")];
const stored = () => readdirSync(join(second.home, "snapshots"));
const upload = (body, query = "", api = owner) => api.call("POST", `/snapshots/import${query}`, undefined, { body });
const download = async (name) =>
  Buffer.from(await (await source.raw("GET", `/snapshots/${name}/export`)).arrayBuffer());
const SECRET = "a-value-that-stays-in-the-vault";
const AUTHORITY = "/usr/local/share/ca-certificates/corral.crt";
let whole: Buffer;
let small: Buffer;

beforeAll(async () => {
  const admin = new Corral({ url: first.url, apiKey: first.ownerKey });
  await admin.secrets.set("TOKEN", SECRET, { hosts: ["example.com"] });
  const plain = await source.create({ disk_mib: 64 });
  await source.ok("PUT", `${plain.path}/services/marker`, { command: "touch /tmp/served; sleep 600" });
  await act(plain, "snapshot", { name: "small", files_only: true });
  await admin.keys.update("default", { secrets: ["TOKEN"] });
  const box = await mark(await source.create({ env: { GREETING: "hi" }, secrets: ["TOKEN"] }));
  await box.sh(`cat ${AUTHORITY}; head -c 5M /dev/urandom > noise; sha256sum noise > noise.sum`);
  await act(box, "snapshot", { name: "whole" });
  await Promise.all([box.close(), plain.close()]);
  [whole, small] = await Promise.all([download("whole"), download("small")]);
}, 120_000);

test("a backup runs on in another installation, which bills the key that got it", async () => {
  const agent = await target.withNewKey();
  const { data } = await upload(whole, `?key=${agent.name}`);
  expect(data).toMatchObject({ name: "whole", key_name: agent.name, has_memory: true, warnings: [], disk_mib: 10240 });
  expect(data.size_bytes).toBeLessThan(1.1 * (await source.ok("GET", "/snapshots/whole")).size_bytes);
  expect(await agent.call("POST", "/sandboxes", { snapshot: "whole" })).toMatchObject({ ok: false });
  const box = await agent.sandbox({ snapshot: "whole", secrets: [] });
  expect([await marksOf(box), (await tell(box, 2)).sum]).toEqual([EVERYTHING, 3]);
  expect(await box.sh("sha256sum -c noise.sum; echo $GREETING")).toBe("noise: OK\nhi");
  const [layer] = readdirSync(join(second.home, "trust"));
  expect(await box.sh(`cat ${AUTHORITY}`)).toBe(
    readFileSync(join(second.home, "trust", layer, AUTHORITY), "utf8").trim(),
  );
  await box.close();
  expect(await upload(whole, `?key=${agent.name}`)).toMatchObject({ error: "already_exists" });
  expect((await agent.ok("DELETE", "/snapshots/whole")).data.cost_cents).toBeGreaterThan(0);
  expect((await agent.history("?action=snapshot-import")).map(({ outcome }) => outcome)).toEqual(["failed", "ok"]);
  expect(await source.history("?action=snapshot-export")).toMatchObject([{ outcome: "ok" }, { outcome: "ok" }]);
});

test("a backup is small, can be checked with tar and sha256sum, and tells nothing of its host", () => {
  expect(whole.length).toBeLessThan(40 * 2 ** 20);
  execFileSync("sh", ["-c", "tar xz && sha256sum --quiet -c SHA256SUMS"], { cwd: temporaryFolder(), input: whole });
  const contents = gunzipSync(whole);
  const assetsDir = process.env.CORRAL_ASSETS_DIR ?? "/var/lib/corral";
  expect([SECRET, first.home, assetsDir, first.key].filter((text) => contents.includes(text))).toEqual([]);
});

test.each([
  ["runtime", (manifest) => manifest.memory.runsc_crc32++, "another version of the runtime"],
  ["image", (manifest) => Object.assign(manifest, { image_sha256: "0".repeat(64) }), "another image"],
])("under another %s only the files are imported, and it says so", async (_, change, reason) => {
  const { data } = await upload(await rewritten(whole, change), "?key=default");
  expect([data.has_memory, data.warnings[0]]).toEqual([false, expect.stringContaining(reason)]);
  expect(await marksOf(await target.sandbox({ snapshot: "whole", secrets: [] }))).toBe(FILES);
  await target.ok("DELETE", "/snapshots/whole");
});

test("what is damaged, cut short, too new or too large is refused, and leaves nothing", async () => {
  const flipped = (bytes, at) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);
  const changed = (change, how?) => rewritten(small, change, how);
  const added = (entry) => changed((_, pieces) => pieces.push({ content: "x", ...entry }));
  const cases = [
    ["", "cut short"],
    ["some text", "cannot be unpacked"],
    [whole.subarray(0, whole.length / 2), "cut short"],
    [small.subarray(0, -4), "cut short"],
    [flipped(small, small.length >> 1), "not a whole Corral backup"],
    [gzipSync(gunzipSync(small).subarray(0, 5000)), "not a whole Corral backup"],
    [gzipSync(Buffer.alloc(64 * 2 ** 20), { level: 1 }), "more than it declares"],
    [await changed((_, [piece]) => piece.content[0]++, { keepSums: true }), "checksums do not match"],
    [await changed((_, pieces) => pieces.pop(), { keepSums: true }), "checksums do not match"],
    [await changed((manifest) => manifest.format++), "Upgrade Corral"],
    [await changed((manifest) => Object.assign(manifest, { data_bytes: 4096 })), "more than it declares"],
    [await changed((manifest) => Object.assign(manifest, { data_bytes: 2 ** 50 })), "of the host's disk"],
    [await changed((manifest) => manifest.files.push({ name: "../outside", size_bytes: 1 })), "files."],
    [await changed(({ snapshot }) => Object.assign(snapshot.heritage, { template: "other" })), "has no template"],
    [await added({ name: "../outside/0" }), "does not list"],
    [await added({ name: "disk.img/0", type: "symlink", linkname: "outside", content: "" }), "not a plain file"],
    [await added({ name: `disk.img/${2 ** 40}` }), "not a whole Corral backup"],
  ];
  for (const [body, reason] of cases) {
    expect(await upload(body), reason).toMatchObject({ ok: false, message: expect.stringContaining(reason) });
    expect(stored()).toEqual([]);
  }
});

test("an upload that is dropped halfway leaves nothing", async () => {
  const leaving = new AbortController();
  const body = new ReadableStream({ start: (controller) => controller.enqueue(whole.subarray(0, whole.length / 2)) });
  const sending = owner.raw("POST", "/snapshots/import", { body, signal: leaving.signal }).catch(() => {});
  await until(() => stored().length > 0, "the import to begin");
  leaving.abort();
  await sending;
  await until(() => stored().length === 0, "its files to go", 10_000);
});

test("only the owner imports, within the key's quota and budget, and a key exports only its own", async () => {
  expect(await upload(small, "", target)).toMatchObject({ error: "forbidden" });
  const agent = await target.withNewKey({ max_storage_mib: 5 });
  const admin = new Corral({ url: second.url, apiKey: second.ownerKey });
  await expect(admin.snapshots.import(whole, { key: agent.name })).rejects.toMatchObject({ code: "quota_exceeded" });
  const poor = await target.withNewKey({ monthly_limit_cents: 0 });
  expect(await upload(small, `?key=${poor.name}`)).toMatchObject({ error: "monthly_limit" });
  const stranger = await source.withNewKey();
  const { snapshot_id } = await source.ok("GET", "/snapshots/whole");
  expect(await stranger.call("GET", `/snapshots/${snapshot_id}/export`)).toMatchObject({ error: "snapshot_not_found" });
  expect(stored()).toEqual([]);
});

test("an export that is cut off keeps the older file, and is recorded as failed", async () => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "backup"), "older");
  const { url } = await standIn((_, response) => response.write(small, () => response.destroy()));
  const exporting = new Corral({ url, apiKey: "key" }).snapshots.export("small", join(folder, "backup"));
  await expect(exporting).rejects.toMatchObject({ code: "connection_failed" });
  expect([readdirSync(folder), readFileSync(join(folder, "backup"), "utf8")]).toEqual([["backup"], "older"]);

  await (await new Corral({ url: first.url, apiKey: first.key }).snapshots.exportStream("whole")).cancel();
  await until(async () => (await source.history("?action=snapshot-export"))[0].outcome === "failed", "its end", 10_000);
});

test("the command line moves a snapshot between homes, with its services", async () => {
  const cwd = temporaryFolder();
  const { code, stdout, stderr } = await cliWith(() => ({ CORRAL_HOME: second.home })).script(
    `set -e; CORRAL_HOME=${first.home} corral snapshots export small small.tgz
corral snapshots import small.tgz --name moved >/dev/null; corral run -q --snapshot moved --timeout 10s -- 'until [ -e /tmp/served ]; do sleep 0.1; done; echo ran'
corral snapshots remove moved; corral snapshots import missing.tgz`,
    { cwd },
  );
  expect([code, stdout, stderr]).toEqual([125, "ran\n", expect.stringContaining("file_not_found")]);
  expect(statSync(join(cwd, "small.tgz")).mode & 0o777).toBe(0o600);
});

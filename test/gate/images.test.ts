import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { overHttp } from "../mcp/support.ts";
import { link } from "../support/tars.ts";
import { useLab } from "./lab.ts";
import { BASIC, LOGIN, makeImage, muslSystem, useRegistry } from "./registry.ts";

const lab = useLab({
  CORRAL_NETWORK_ALLOW_PRIVATE: "127.0.0.1:5000",
  CORRAL_IMAGES_PLAIN_HTTP: "127.0.0.1",
  CORRAL_IMAGES_MAX_IMAGE_MIB: "30",
});
const { server, folder } = lab;
const registry = useRegistry(folder, 5000);
const cli = cliWith(() => server.env);
const system = muslSystem(folder);
const version = (content) => [{ name: "app/version", content }];

const owner = () => new Corral({ url: server.url, apiKey: server.ownerKey });
let keys = 0;
async function newClient(policy = {}) {
  const { key } = await owner().keys.create(`k${keys++}`, { monthlyLimitCents: 1000, network: "public", ...policy });
  return new Corral({ url: server.url, apiKey: key });
}
async function create(client, options) {
  const sandbox = await Sandbox.create({ client, memoryMib: 256, diskMib: 128, ...options });
  onTestFinished(async () => void (await sandbox.close()));
  return sandbox;
}
async function sh(sandbox, command) {
  const { stdout, stderr, exitCode } = await sandbox.exec(command);
  expect(exitCode, stderr).toBe(0);
  return stdout.trim();
}
const codeOf = (attempt) =>
  attempt.then(
    () => "ok",
    (error) => error.code,
  );
const onDisk = (kind = "roots") => readdirSync(join(server.home, "images", kind));

/** A registry over TLS, which `intercept` may answer for. */
async function standIn(image, intercept = (_request, _response) => false) {
  const seen = [];
  await lab.https((request, response) => {
    seen.push(`${request.headers.host} ${request.headers.authorization}`);
    if (intercept(request, response)) return;
    const last = request.url.split("/").at(-1);
    response.end(image.blobs.get(last === "latest" ? image.index.digest : last));
  });
  return seen;
}

test("a private musl image runs, pauses, forks, and outlives its name", async () => {
  const config = { Env: ["PATH=/opt/bin:/bin", "A=image", "B=image"], WorkingDir: "/app" };
  const image = await registry.push("team/app", "1", await makeImage([system, version("one")], config));
  await owner().secrets.set("REGISTRY", LOGIN, { hosts: [registry.host] });
  const [client, stranger] = [await newClient({ secrets: ["REGISTRY"] }), await newClient({ secrets: [] })];
  const box = await create(client, { image, imageSecret: "REGISTRY", env: { B: "own" }, network: "public" });
  expect(await sh(box, "echo $(hello) $A $B $PWD $(cat version) $(id -un) $(sudo id -u) ~")).toBe(
    "musl image own /app one user 0 /home/user",
  );
  await lab.http();
  expect(await sh(box, "wget -qO- http://web.lab.test")).toBe("hello from web.lab.test");

  expect(await codeOf(create(stranger, { image }))).toBe("image_not_found");
  expect(await codeOf(create(stranger, { image, imageSecret: "REGISTRY" }))).toBe("secret_not_allowed");
  expect(await stranger.images.list()).toEqual([]);

  await sh(box, "echo kept > /tmp/memory");
  await box.pause({ toDisk: true });
  expect(await client.images.remove(image)).toMatchObject({ name: image, inUse: true });
  await server.restart();
  await box.resume();
  const [child] = await box.fork();
  expect(await sh(child, "echo $(cat /tmp/memory) $(hello) $A")).toBe("kept musl image");
  const { snapshotId } = await box.snapshot();
  await Promise.all([box.close(), child.close()]);
  const copy = await create(client, { snapshot: snapshotId });
  expect(await sh(copy, "cat /tmp/memory version")).toBe("kept\none");
  await copy.close();
  expect(onDisk()).toHaveLength(1);
  await client.snapshots.remove(snapshotId);
  await expect.poll(onDisk).toEqual([]);
});

test("the operator's login, digests, shared layers and a moved tag", async () => {
  writeFileSync(join(folder, "auth.json"), JSON.stringify({ auths: { [registry.host]: { auth: btoa(LOGIN) } } }));
  await server.restart({ CORRAL_IMAGES_AUTH_FILE: join(folder, "auth.json") });
  const client = await newClient();
  const [one, two] = [await makeImage([system, version("one")]), await makeImage([system, version("two")])];
  const image = await registry.push("moving", "1", one);
  const box = await create(client, { image });
  await registry.push("moving", "1", two);
  expect(await client.images.pull(image)).toMatchObject({ imageId: two.config.digest });
  expect(registry.log.split(`GET /v2/moving/blobs/${one.layers[0].digest}`)).toHaveLength(2);
  expect(await sh(box, "cat /app/version")).toBe("one");
  await box.updateImage();
  expect(await sh(box, "cat /app/version")).toBe("two");
  const pinned = await client.images.pull(`${registry.host}/moving@${one.index.digest}`);
  expect(pinned.imageId).toBe(one.config.digest);
});

test("archives load, through the CLI, and MCP starts from one", async () => {
  const image = await makeImage([system, version("loaded")]);
  const name = "images.lab.test/app:docker";
  writeFileSync(join(folder, "docker.tgz"), gzipSync(await image.dockerArchive(name)));
  writeFileSync(join(folder, "oci.tar"), await image.ociArchive());
  expect(await cli.json("images", "load", join(folder, "docker.tgz"))).toMatchObject({ name });
  await cli.json("images", "load", join(folder, "oci.tar"), "--name", "images.lab.test/app:oci");
  expect((await cli.json("images", "list")).images).toHaveLength(2);
  expect((await cli.corral(["run", "--image", name, "--", "cat", "/app/version"])).stdout).toBe("loaded");
  const tools = await (await overHttp(server)).sandbox({ image: "images.lab.test/app:oci" });
  expect(await tools.sh("/opt/bin/hello")).toBe("musl\n");
  await cli.json("images", "remove", name);
  const { entries } = await lab.api.ok("GET", "/history");
  expect(entries.map(({ action }) => action)).toEqual(expect.arrayContaining(["image-load", "image-remove"]));
});

test("the host follows none of an image's links", async () => {
  const links = [link("etc/skel", folder), link("etc/ssl/certs/ca-certificates.crt", join(folder, "self.pem"))];
  const client = await newClient();
  const { name } = await client.images.load(await (await makeImage([links])).dockerArchive("images.lab.test/links:1"));
  const box = await create(client, { image: name });
  expect(await sh(box, "echo ~/*")).toBe("/home/user/*");
  const bundle = await sh(box, "echo $(</etc/ssl/certs/ca-certificates.crt)");
  expect(bundle).not.toContain(String(lab.certificates.selfSigned.cert).split("\n")[1]);
});

test("an image's own home is copied, links as links, and its /bin may be a link", async () => {
  const home = [link("bin", "usr/bin"), { name: "home/user/note", content: "mine" }, link("home/user/out", folder)];
  const client = await newClient();
  const { name } = await client.images.load(await (await makeImage([home])).dockerArchive("images.lab.test/home:1"));
  const box = await create(client, { image: name });
  expect(await sh(box, "/bin/sh -c 'echo $(<note)' && [ -L out ] && [ ! -e out ] && [ -O note ]")).toBe("mine");
  expect(statSync(folder).uid).toBe(0);
});

test("a backup is imported by a key that has its image", async () => {
  const archive = await (await makeImage([version("backed")])).dockerArchive("images.lab.test/backed:1");
  const [from, to] = [await newClient(), await newClient()];
  const box = await create(from, { image: (await from.images.load(archive)).name });
  await sh(box, "echo kept > /tmp/memory");
  const file = join(folder, "backup");
  const bringIn = async () => owner().snapshots.import(file, { key: (await to.account()).keyName });
  await from.snapshots.export((await box.snapshot()).snapshotId, file);
  expect(await codeOf(bringIn())).toBe("image_not_found");
  await to.images.load(archive);
  const copy = await create(to, { snapshot: (await bringIn()).snapshotId });
  expect(await sh(copy, "echo $(</tmp/memory) $(</app/version)")).toBe("kept backed");
});

test("a login goes to a token service only if it names it, and a token follows no redirect", async () => {
  const seen = await standIn(await makeImage([version("token")]), ({ url, headers }, response) => {
    if (headers.host === "cdn.lab.test") return false;
    if (headers.host === "auth.lab.test") {
      return response.writeHead(headers.authorization === BASIC ? 200 : 401).end('{"token":"T"}');
    }
    const challenge = { "www-authenticate": 'Bearer realm="https://auth.lab.test/token",service="hub"' };
    if (headers.authorization !== "Bearer T") return response.writeHead(401, challenge).end();
    return response.writeHead(307, { location: `https://cdn.lab.test${url}` }).end();
  });
  const client = await newClient({ secrets: ["HUB"] });
  const pull = (host = "hub") => codeOf(client.images.pull(`${host}.lab.test/app`, { secret: "HUB" }));
  await owner().secrets.set("HUB", LOGIN, { hosts: ["hub.lab.test"] });
  expect([await pull(), await pull("other")]).toEqual(["image_not_found", "invalid_request"]);
  expect(seen.join()).not.toContain(BASIC);
  await owner().secrets.set("HUB", LOGIN, { hosts: ["hub.lab.test", "auth.lab.test"] });
  expect(await pull()).toBe("ok");
  expect(new Set(seen.filter((line) => line.startsWith("cdn")))).toEqual(new Set(["cdn.lab.test undefined"]));
});

test("a registry, a redirect and a token service all pass the guard and the key's network", async () => {
  lab.dns.zone["private.lab.test"] = { A: ["10.0.0.5"] };
  const seen = await standIn(await makeImage([version("guarded")]), ({ url, headers }, response) => {
    const [, , way, host] = url.split("/");
    if (headers.host !== "hub.lab.test") return false;
    if (way === "redirect") return response.writeHead(302, { location: `https://${host}.lab.test${url}` }).end();
    return response.writeHead(401, { "www-authenticate": `Bearer realm="https://${host}.lab.test/"` }).end();
  });
  const [open, narrow] = [await newClient(), await newClient({ network: { allow: ["hub.lab.test"] } })];
  for (const [client, host] of [
    [open, "private"],
    [narrow, "other"],
  ]) {
    for (const name of [`${host}.lab.test/app`, `hub.lab.test/redirect/${host}`, `hub.lab.test/realm/${host}`]) {
      expect(await codeOf(client.images.pull(name)), name).toBe("network_not_allowed");
    }
  }
  expect(new Set(seen)).toEqual(new Set(["hub.lab.test undefined"]));
  expect(await codeOf(open.images.pull("hub.lab.test/redirect/other"))).toBe("ok");
  expect(await codeOf(open.images.pull("uncertified.test/app"))).toBe("image_pull_failed");
});

test("wrong digests, borrowed layers, bombs and rubbish are refused and leave nothing", async () => {
  const image = await makeImage([version("secret")]);
  await standIn(image);
  await (await newClient()).images.pull("hub.lab.test/app");
  const before = onDisk();
  const { images } = await newClient();
  image.blobs.set(image.layers[0].digest, Buffer.from("not the layer"));
  expect(await codeOf(images.pull("hub.lab.test/app"))).toBe("image_invalid");
  image.blobs.set(image.index.digest, image.blobs.get(image.manifest.digest));
  await expect(images.pull(`hub.lab.test/app@${image.index.digest}`)).rejects.toThrow(image.index.digest);
  const bomb = await makeImage([version(Buffer.alloc(40e6))]);
  expect(await codeOf(images.load(await bomb.ociArchive(), { name: "hub.lab.test/bomb" }))).toBe("image_too_large");
  expect(await codeOf(images.load(Buffer.alloc(5e6, "x")))).toBe("image_invalid");
  expect(await codeOf(images.pull("hub.lab.test/../App"))).toBe("invalid_request");
  expect([onDisk(), onDisk("drafts")]).toEqual([before, []]);
});

test("all images together have a limit", async () => {
  await server.restart({ CORRAL_IMAGES_MAX_TOTAL_MIB: "5" });
  const archive = await (await makeImage([version("more")])).dockerArchive("images.lab.test/more:1");
  await expect((await newClient()).images.load(archive)).rejects.toThrow("images.max_total_mib");
});

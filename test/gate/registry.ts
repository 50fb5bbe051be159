/** Images made here, and Debian's registry to serve them. */
import { execFileSync, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect } from "vitest";
import { until } from "../support/server.ts";
import { link, tarOf } from "../support/tars.ts";

export const LOGIN = "ada:correct-horse";
export const BASIC = `Basic ${btoa(LOGIN)}`;
const HTPASSWD = "ada:$2y$04$abcdefghijklmnopqrstuuPoaPXzWjiVz4HaNq2LJXksWbO79E.S6";
const OCI = "application/vnd.oci.image";
const platform = { os: "linux", architecture: process.arch === "x64" ? "amd64" : process.arch };

export const digestOf = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** Like Alpine: BusyBox, musl and a program linked against it, with no bash and no glibc. */
export function muslSystem(folder: string) {
  const program = join(folder, "hello");
  const input = '#include <stdio.h>\nint main(void) { puts("musl"); }';
  execFileSync("musl-gcc", ["-xc", "-", "-o", program], { input });
  const loader = `/lib/ld-musl-${String(execFileSync("uname", ["-m"])).trim()}.so.1`;
  const copy = (name, from) => ({ name, mode: 0o755, content: readFileSync(from) });
  const applets = ["sh", "cat", "id", "sleep", "wget", "touch"].map((name) => link(`bin/${name}`, "busybox"));
  return [copy("bin/busybox", "/bin/busybox"), copy(loader, loader), copy("opt/bin/hello", program), ...applets];
}

export async function makeImage(layers, config = {}) {
  const tars = await Promise.all(layers.map(tarOf));
  const blobs = new Map<string, Buffer>();
  const add = (type, content) => {
    const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
    blobs.set(digestOf(bytes), bytes);
    return { mediaType: `${OCI}.${type}`, digest: digestOf(bytes), size: bytes.length };
  };
  const settings = { ...platform, config, rootfs: { type: "layers", diff_ids: tars.map(digestOf) } };
  const parts = {
    config: add("config.v1+json", settings),
    layers: tars.map((tar) => add("layer.v1.tar+gzip", gzipSync(tar, { level: 1 }))),
  };
  const manifest = add("manifest.v1+json", { schemaVersion: 2, mediaType: `${OCI}.manifest.v1+json`, ...parts });
  const manifests = [{ ...manifest, platform }];
  const index = add("index.v1+json", { schemaVersion: 2, mediaType: `${OCI}.index.v1+json`, manifests });
  const members = [...blobs].map(([digest, content]) => ({ name: `blobs/${digest.replace(":", "/")}`, content }));
  return {
    ...{ blobs, manifest, index, ...parts },
    ociArchive: () => tarOf([...members, { name: "index.json", content: blobs.get(index.digest) }]),
    dockerArchive(tag: string) {
      const files = tars.map((content, n) => ({ name: `${n}/layer.tar`, content }));
      const listing = [{ Config: "c.json", RepoTags: [tag], Layers: files.map(({ name }) => name) }];
      const documents = { "c.json": settings, "manifest.json": listing };
      return tarOf([
        ...files,
        ...Object.entries(documents).map(([name, it]) => ({ name, content: JSON.stringify(it) })),
      ]);
    },
  };
}

/** It asks for LOGIN. */
export function useRegistry(folder: string, port: number) {
  const host = `127.0.0.1:${port}`;
  const registry = { host, log: "", push };
  let child;
  beforeAll(async () => {
    writeFileSync(join(folder, "htpasswd"), HTPASSWD);
    const settings = {
      ...{ version: "0.1", http: { addr: host }, storage: { filesystem: { rootdirectory: join(folder, "registry") } } },
      auth: { htpasswd: { realm: "test", path: join(folder, "htpasswd") } },
    };
    writeFileSync(join(folder, "registry.yml"), JSON.stringify(settings));
    child = spawn("docker-registry", ["serve", join(folder, "registry.yml")], { stdio: ["ignore", "pipe", "ignore"] });
    child.stdout.on("data", (text) => (registry.log += text));
    await until(() => fetch(`http://${host}/v2/`).catch(() => false), "the registry");
  });
  afterAll(async () => void (child?.kill() && (await once(child, "exit"))));

  async function push(repository: string, tag: string, image) {
    const send = async (method, url, body = undefined, type = "application/octet-stream") => {
      const headers = { authorization: BASIC, "content-type": type };
      const reply = await fetch(new URL(url, `http://${host}/v2/${repository}/`), { method, body, headers });
      expect(reply.ok, await reply.text()).toBe(true);
      return reply.headers.get("location");
    };
    for (const { digest } of [image.config, ...image.layers]) {
      await send("PUT", `${await send("POST", "blobs/uploads/")}&digest=${digest}`, image.blobs.get(digest));
    }
    for (const [version, { digest, mediaType }] of [
      [image.manifest.digest, image.manifest],
      [tag, image.index],
    ]) {
      await send("PUT", `manifests/${version}`, image.blobs.get(digest), mediaType);
    }
    return `${host}/${repository}:${tag}`;
  }
  return registry;
}

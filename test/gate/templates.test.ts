import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { act } from "../state/task.ts";
import { until } from "../support/server.ts";
import { link } from "../support/tars.ts";
import { build, run, tryBuild } from "../templates/support.ts";
import { useLab } from "./lab.ts";
import { BASIC, LOGIN, makeImage, muslSystem } from "./registry.ts";

const lab = useLab({
  CORRAL_DEBIAN_MIRROR: "http://mirror.lab.test/debian",
  PIP_INDEX_URL: "https://mirror.lab.test/simple",
});
const { api, owner, server } = lab;
const applets = ["mkdir", "chown", "xargs", "readlink", "stat"].map((name) => link(`bin/${name}`, "busybox"));
const system = [...muslSystem(lab.folder), ...applets];

/** A registry for each host. Returns each host with the login that it was sent. */
async function serve(images) {
  const seen = new Set();
  await lab.https(({ url, headers: { host, authorization } }, response) => {
    seen.add(`${host} ${authorization}`);
    const [image, last] = [images[host], url.split("/").at(-1)];
    if (host === "private.lab.test" && authorization !== BASIC) response.writeHead(401).end();
    else response.end(image.blobs.get(last === "latest" ? image.index.digest : last));
  });
  return seen;
}

test("a template is built from a private musl image, and copies from a public one that has no programs", async () => {
  const own = [
    { name: "etc/apt/sources.list", content: "the image's" },
    { name: "root/", type: "directory", mode: 0o700 },
  ];
  const seen = await serve({
    "private.lab.test": await makeImage([[...system, ...own]], {
      Env: ["PATH=/opt/bin:/bin", "A=a"],
      WorkingDir: "/app",
    }),
    "public.lab.test": await makeImage([[{ name: "tool", mode: 0o755, content: "#!/bin/sh\necho tool" }]]),
  });
  await owner.ok("PUT", "/secrets/LOGIN", { value: LOGIN, hosts: ["private.lab.test"] });
  const agent = await api.withNewKey({ secrets: ["LOGIN"], network: "public" });
  const dockerfile = `FROM private.lab.test/app
ENV PATH=/root/bin:$PATH B=$A!
COPY --from=public.lab.test/tool /tool /root/bin/
COPY note .
RUN echo $(hello) $(tool) $PWD $B > made`;
  const request = { name: "musl", dockerfile, files: { note: "n" }, image_secret: "LOGIN", network: "public" };
  await build(agent, request);
  expect([...seen].filter((line) => line.startsWith("public"))).toEqual(["public.lab.test undefined"]);
  expect(readdirSync(join(server.home, "contexts"))).toEqual([]);
  expect((await build(agent, request)).cached).toBe(3);

  for (const { name } of (await agent.ok("GET", "/images")).images) {
    await agent.ok("DELETE", `/images?name=${encodeURIComponent(name)}`);
  }
  const box = await agent.sandbox({ template: "musl", network: "public" });
  expect(await box.sh("echo $(cat made) $(tool) $A $PWD $(stat -c %U note) $(cat /etc/apt/sources.list)")).toBe(
    "musl tool /app a! tool a /app user the image's",
  );
  expect(await box.sh("cat /etc/pip.conf")).toContain("mirror.lab.test");
  const stranger = await api.withNewKey({ network: "public" });
  expect(await tryBuild(stranger, { name: "musl", from_image: "private.lab.test/app" })).toMatchObject({
    error: "image_not_found",
  });
}, 120_000);

test("a build has the gate and its secrets, and its sandboxes get neither, but keep its clients' files", async () => {
  const value = "sk-only-on-the-host";
  const seen = [];
  await lab.https(({ headers }, response) => response.end(`got ${seen[seen.push(headers.authorization) - 1]}`));
  await owner.ok("PUT", "/secrets/TOKEN", { value, hosts: ["api.lab.test"] });
  const steps = [
    run('curl -fsS -H "Authorization: $TOKEN" https://api.lab.test | tee /got; echo; echo mine > /etc/pip.conf'),
    run("! curl -sS https://other.lab.test"),
  ];
  const { log } = await build(api, { name: "gated", steps, secrets: ["TOKEN"], network: { allow: ["api.lab.test"] } });
  expect(seen).toEqual([value]);
  expect(log).not.toContain(value);

  const box = await api.sandbox({ template: "gated" });
  expect(await box.info()).toMatchObject({ network: "none", secrets: [] });
  expect(await box.sh('cat /got; echo "[$TOKEN]"')).toBe(`got ${"*".repeat(value.length)}[]`);
  await api.ok("PATCH", box.path, { network: "public" });
  expect(await box.sh("cat /etc/pip.conf /etc/apt/sources.list")).toMatch(/^mine\ndeb http:\/\/mirror.lab.test/);
}, 120_000);

test("an image counts against its key's storage for as long as anything of the key's rests on it", async () => {
  const imageOf = (text) => makeImage([[{ name: "big", content: Buffer.alloc(30 * 2 ** 20, text) }]]);
  await serve({ "a.lab.test": await imageOf("a"), "b.lab.test": await imageOf("b") });
  const pull = async (as, host) => (await as.call("POST", "/images", { image: `${host}.lab.test/app` })).error;
  const small = await api.withNewKey({ max_storage_mib: 50, network: "public" });
  expect((await Promise.all([pull(small, "a"), pull(small, "b")])).sort()).toEqual(["quota_exceeded", undefined]);

  const agent = await api.withNewKey({ max_storage_mib: 200, network: "public" });
  const box = await agent.create({ image: "a.lab.test/app" });
  expect(await box.info()).toMatchObject({ disk_mib: 100 });
  const { size_bytes } = await act(box, "snapshot", { name: "kept", files_only: true });
  await box.close();
  await agent.ok("DELETE", "/images?name=a.lab.test/app");
  const volume = { name: "v", size_mib: 190 - Math.ceil(size_bytes / 2 ** 20) };
  expect(await agent.call("POST", "/volumes", volume)).toMatchObject({ error: "quota_exceeded" });
  await agent.ok("DELETE", "/snapshots/kept");
  await agent.ok("POST", "/volumes", volume);
}, 120_000);

test("the pool runs none of an image's programs, and lets go of an image that is removed", async () => {
  const python = { name: "bin/python3", mode: 0o755, content: "#!/bin/sh\n: > /tmp/ran" };
  await serve({ "pooled.lab.test": await makeImage([[python]]) });
  await server.restart({ CORRAL_POOL_MAX_SIZE: "1" });
  const [image, roots] = ["pooled.lab.test/app", () => readdirSync(join(server.home, "images/roots")).length];
  const poolFills = () => until(async () => (await api.ok("GET", "/health")).pool_ready === 1, "the pool");
  await (await api.create({ image })).close();
  await poolFills();
  const box = await api.create({ image });
  await box.sh("test ! -e /tmp/ran");
  await box.close();
  await poolFills();
  const before = roots();
  await api.ok("DELETE", `/images?name=${image}`);
  await until(() => roots() === before - 1, "the image to go", 20_000);
}, 120_000);

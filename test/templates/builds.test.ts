import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { act } from "../state/task.ts";
import { Api, Box } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { build, eventsOf, outcomeOf, run, startBuild, tryBuild } from "./support.ts";

const server = useServer();
const api = new Api(server);
const layers = () => readdirSync(join(server.home, "layers")).filter((name) => /^[0-9a-f]{32}-/.test(name));

test("a Dockerfile with stages gives the files, variables, folder and user that it says", async () => {
  const dockerfile = `\uFEFFARG FROM=base
FROM $FROM AS tools
COPY <<EOF /tmp/hello.c
int main() { return 0; }
EOF
RUN mkdir -p /out/bin && echo "$(wc -l < /tmp/hello.c) line" > /out/bin/made && chmod +x /out/bin/made
FROM base AS unused
RUN false
from base
ARG GREETING=hello
ENV PATH=/opt/bin:$PATH SAID="$GREETING there"
COPY --from=tools /out/b* /opt/bin/
RUN useradd -m maker && rm -r /usr/share/nano /etc/skel/.profile && mkdir /usr/share/nano \\
  # a comment
  && echo kept > /home/user/note && chown user /home/user/note
USER maker
WORKDIR /app
COPY src/ conf*.txt ./
CMD ["nothing"]
`.replaceAll("\n", "\r\n");
  const files = { "src/a/b.txt": "b", "config.txt": "c", "other.txt": "no" };
  const { log } = await build(api, { name: " App ", dockerfile, files, build_args: { GREETING: "hi" } });
  expect(log).toContain("CMD is not run");

  const box = await api.sandbox({ template: "app" });
  expect(await box.info()).toMatchObject({ template: "app", user: "maker", cwd: "/app", network: "none" });
  expect(
    await box.sh('echo "$(whoami) $PWD $SAID [$GREETING]"; cat $(which made); find . -printf "%p %u\\n" | sort'),
  ).toBe("maker /app hi there []\n1 line\n. maker\n./a maker\n./a/b.txt maker\n./config.txt maker");
  expect(await box.sh("ls -A /usr/share/nano /tmp /etc/skel; stat -c %U /opt/bin/made")).not.toMatch(
    /nanorc|corral|profile/,
  );
  expect(await box.sh("cd; cat note; ls -A | grep bashrc; stat -c %U .", { user: "user" })).toBe("kept\n.bashrc\nuser");
  expect((await box.write("mine", "x")).path ?? (await box.sh("ls ~/mine"))).toBe("/home/maker/mine");

  const [child] = (await act(box, "fork")).sandboxes;
  expect(await new Box(api, child.sandbox_id).sh('echo "$(whoami) $PWD $SAID"')).toBe("maker /app hi there");
  await new Box(api, child.sandbox_id).close();
});

test("the habits of real Dockerfiles work", async () => {
  const dockerfile = `FROM base AS made
RUN mkdir -p /out/bin && cd /out && touch .hidden bin/tool && ln -s tool bin/sudo-like && ln -s a /usr/local/bin/sudo-like
FROM made
COPY --from=made /out/* /all/
COPY --from=made /out /usr/local
COPY package.json yarn.lock* .npmrc* /app/
COPY optional* /etc/optional.conf
COPY site/ defaults/ /conf/
COPY rootfs/ /
WORKDIR /tmp/build
RUN git init -q . && git status
USER 1001`;
  const files = { "package.json": "", "site/a": "site", "defaults/a": "defaults", "rootfs/bin/added": "added" };
  const { log } = await build(api, { name: "real", dockerfile, files: { "defaults/a": "", ...files } });
  expect(log).toContain("A sandbox has no /tmp/build");
  const box = await api.sandbox({ template: "real" });
  const seen = "echo $(id -u) $(ls -A /all) $(ls /app) $(cat /conf/a) $(readlink /usr/local/bin/sudo-like /bin)";
  expect(await box.sh(`${seen} $(cat /usr/bin/added); test ! -e /etc/optional.conf -a -x /root`)).toBe(
    "1001 .hidden sudo-like tool package.json defaults tool usr/bin added",
  );
});

test("a quota counts each layer once and while anything rests on it, and a failed build's can be removed", async () => {
  const agent = await api.withNewKey({ max_storage_mib: 200 });
  const steps = [run("head -c 70M /dev/zero > /big")];
  const hasRoomFor = async (disk_mib) =>
    (await agent.call("POST", "/quote", { service: "local", action: "create_session", params: { disk_mib } })).error !==
    "quota_exceeded";
  await tryBuild(agent, { name: "large", steps: [...steps, run("false")] });
  expect([await hasRoomFor(120), await hasRoomFor(140)]).toEqual([true, false]);
  for (const name of ["one", "two", "three"]) expect((await build(agent, { name, steps })).cached).toBe(1);

  const box = await agent.create({ template: "one" });
  await act(box, "snapshot", { name: "kept", files_only: true });
  await box.close();
  for (const name of ["large", "one", "two", "three"]) await agent.ok("DELETE", `/templates/${name}`);
  expect(await hasRoomFor(140)).toBe(false);
  await agent.ok("DELETE", "/snapshots/kept");
  expect(await hasRoomFor(200)).toBe(true);
});

test("layers are cached by what a step takes, for their own key alone", async () => {
  const steps = [run("date +%N > /first"), { type: "copy", from: "a", to: "/a" }, run("date +%N > /second")];
  const stamps = async (template, as = api) =>
    (await (await as.sandbox({ template })).sh("cat /first /second")).split("\n");
  const first = await build(api, { name: "cache", steps, files: { a: "1", b: "1" } });
  const before = await stamps("cache");

  const again = await build(api, { name: "cache:same", steps, files: { a: "1", b: "2" } });
  expect([first.cached, again.cached, again.cost_cents]).toEqual([0, 3, 0]);
  expect(await stamps("cache:same")).toEqual(before);

  expect((await build(api, { name: "cache", steps, files: { a: "2" } })).cached).toBe(1);
  const after = await stamps("cache");
  expect([after[0] === before[0], after[1] === before[1]]).toEqual([true, false]);

  await build(api, { name: "cache", steps: steps.slice(0, 1), no_cache: true });
  await build(api, { name: "cache", steps: [steps[0], steps[2]] });
  expect((await stamps("cache"))[0]).not.toBe(before[0]);

  const other = await api.withNewKey();
  expect(await other.call("POST", "/sandboxes", { template: "cache" })).toMatchObject({ error: "template_not_found" });
  expect(await other.call("GET", `/builds/${first.build_id}`)).toMatchObject({ error: "build_not_found" });
  expect((await build(other, { name: "cache", steps: steps.slice(0, 1) })).cached).toBe(0);
});

test("a build is quoted, billed and recorded, and its storage is counted", async () => {
  const agent = await api.withNewKey({ max_storage_mib: 300 });
  const params = { name: "billed", disk_mib: 200, steps: [run("sleep 1; head -c 30M /dev/zero > /big")] };
  const quote = await agent.ok("POST", "/quote", { service: "local", action: "template-build", params });
  expect(quote.price_cents).toBeGreaterThan(1);
  expect(await agent.call("POST", "/builds", { ...params, max_cost_cents: 0.001 })).toMatchObject({
    error: "over_max",
  });

  const { cost_cents } = await build(agent, params);
  expect(cost_cents).toBeGreaterThan(0);
  expect(await agent.account()).toMatchObject({ spent_cents: cost_cents, held_cents: 0 });
  const actions = (await agent.history()).map(({ action, outcome }) => `${action} ${outcome}`);
  expect(actions).toEqual([
    "close ok",
    "session ok",
    "create_session ok",
    "template-build ok",
    "template-build refused",
  ]);
  const { items } = await agent.ok("GET", "/disk-usage");
  expect(items.find(({ kind }) => kind === "templates").size_bytes).toBeGreaterThan(30 * 2 ** 20);
  expect(await agent.call("POST", "/sandboxes", { disk_mib: 290 })).toMatchObject({ error: "quota_exceeded" });
  await agent.ok("DELETE", "/templates/billed");
  await agent.sandbox({ disk_mib: 290 });
  expect((await new Api(server, "ownerKey").ok("POST", "/ledger/verify")).faults).toEqual([]);
});

test("a log streams while its step runs, and a cancelled build closes its sandbox", async () => {
  const agent = await api.withNewKey();
  const id = await startBuild(agent, {
    name: "slow",
    steps: [run("printf '1%%\\r99%%\\n'; echo early >&2; sleep 600")],
  });
  const seen = [];
  for await (const { stream, text } of eventsOf(agent, id, "?offset=2")) if (seen.push([stream, text]) === 2) break;
  expect(seen.sort()).toEqual([
    ["stderr", "early"],
    ["stdout", "99%"],
  ]);
  expect((await agent.ok("POST", `/builds/${id}/cancel`)).data).toMatchObject({ state: "failed", error: "aborted" });
  expect((await agent.ok("GET", "/sandboxes")).sandboxes).toEqual([]);
});

test("a failure names its step, leaves the template as it was, and keeps the earlier steps for the next try", async () => {
  await build(api, { name: "frail", steps: [run("echo old > /state")] });
  const steps = [run("echo new > /state"), run("seq 30000; getent hosts example.com; exit 3")];
  const failed = await tryBuild(api, { name: "frail", steps });
  expect(failed).toMatchObject({ state: "failed", error: "build_failed", step: 2 });
  expect(failed.message).toMatch(/^Step 2 \(RUN seq 30000.*exited with 3/);
  expect(failed.log).toMatch(/lines are left out here.*\n30000\nThe gate refused example.com/s);
  expect(failed.lines.length).toBeLessThan(20_100);
  expect(await (await api.sandbox({ template: "frail" })).sh("cat /state")).toBe("old");
  expect((await build(api, { name: "frail", steps: [steps[0]] })).cached).toBe(1);
});

test.each([
  [{ steps: [run("rm -r /home/user && ln -s /etc /home/user")] }, "Leave it a folder"],
  [{ steps: [run("mv /home /h && ln -s /h /home")] }, "Leave it a folder"],
  [{ steps: [{ type: "user", user: "nobody-here" }] }, "nobody-here"],
  [{ steps: [{ type: "copy", from: "gone", to: "/" }], files: {} }, 'Nothing to copy matches "gone"'],
  [{ dockerfile: "FROM base\nCOPY --from=base / /" }, "Name the folders"],
  [{ steps: [run("sleep 60")], timeout_ms: 1500 }, "ran out of time"],
  [{ steps: [run("head -c 100M /dev/zero > /big")], disk_mib: 64 }, "exited with 1"],
  [
    { steps: [run(["python3", "-c", "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)"])] },
    "Step 1",
  ],
])("the build %j fails and says why", async (request, words) => {
  expect(await tryBuild(api, { name: "bad", ...request })).toMatchObject({ message: expect.stringContaining(words) });
});

test.each([
  [{ name: "base" }, "is taken"],
  [{ name: "a b" }, "NAME or NAME:TAG"],
  [{ dockerfile: "FROM base", steps: [] }, "Give one of them"],
  [{ dockerfile: "FROM base\n\nRUM x" }, "Line 3 of the Dockerfile"],
  [{ dockerfile: "FROM base\nCOPY a b" }, "nothing to copy from"],
  [{ ready_command: "true" }, "needs start_command"],
  [{ from_template: "missing" }, "no template"],
  [{ secrets: ["MISSING"] }, "no secret MISSING"],
  [{ vcpus: 1000 }, "at most"],
])("the request %j is refused at once", async (request, words) => {
  expect((await api.call("POST", "/builds", { name: "refused", ...request })).message).toContain(words);
  expect((await api.ok("GET", "/builds?name=refused")).builds).toEqual([]);
});

test("a key's network bounds its builds", async () => {
  const agent = await api.withNewKey({ network: { allow: ["npm"] } });
  expect(await agent.call("POST", "/builds", { name: "a", network: "public" })).toMatchObject({
    error: "network_not_allowed",
  });
});

test("sandboxes and snapshots outlive their template, and its layers go with the last of them", async () => {
  const agent = await api.withNewKey();
  // By name, since a sweep may take earlier tests' layers meanwhile.
  const earlier = layers();
  const own = () => layers().filter((name) => !earlier.includes(name));
  await build(agent, { name: "parent:v1", steps: [run("echo 1 > /one"), { type: "env", env: { A: "a" } }] });
  await agent.ok("POST", "/templates/parent:v1/tags", { tags: ["default"] });
  const env = { type: "env", env: { B: "$A!" }, expand: true };
  await build(agent, { name: "child", from_template: "parent", steps: [env, run("echo $B > /two")] });
  const box = await agent.create({ template: "child" });
  await act(box, "snapshot", { name: "kept" });

  await agent.ok("DELETE", "/templates/parent:v1");
  const tags = (await agent.ok("GET", "/templates")).templates.map(({ name, tag }) => `${name}:${tag}`);
  expect(tags.slice(0, 4)).toEqual(["child:default", "parent:default", "base:default", "browser:default"]);
  for (const name of ["parent", "child"]) await agent.ok("DELETE", `/templates/${name}`);
  await box.close();
  const revived = await agent.create({ snapshot: "kept" });
  expect(await revived.sh("cat /one /two")).toBe("1\na!");
  expect(own()).toHaveLength(2);

  await revived.close();
  await agent.ok("DELETE", "/snapshots/kept");
  await server.restart();
  expect(own()).toEqual([]);
});

test("an image update moves a sandbox to the newest build and keeps its home; a backup finds its template", async () => {
  await build(api, { name: "moving", steps: [run("echo 1 > /version")] });
  const box = await api.sandbox({ template: "moving" });
  await box.sh("echo mine > file; sudo touch /changed; echo remembered > /tmp/memory");
  await act(box, "snapshot", { name: "to-export" });
  const body = await (await api.raw("GET", "/snapshots/to-export/export")).arrayBuffer();
  const imported = await new Api(server, "ownerKey").ok("POST", "/snapshots/import?key=default&name=back", null, {
    body,
  });
  expect(imported.data.warnings).toEqual([]);
  expect(await (await api.sandbox({ snapshot: "back" })).sh("cat /version /tmp/memory")).toBe("1\nremembered");

  await build(api, { name: "moving", steps: [run("echo 2 > /version")] });
  expect(await box.sh("cat /version")).toBe("1");
  await act(box, "update-image");
  expect(await box.sh("cat /version file; test ! -e /changed")).toBe("2\nmine");
});

test("a server's death fails its build and stops the meter, and finished steps stay cached", async () => {
  const agent = await api.withNewKey();
  const steps = [run("touch /done"), run("echo waiting; sleep 600")];
  const id = await startBuild(agent, { name: "cut", steps });
  for await (const { text } of eventsOf(agent, id)) if (text === "waiting") break;
  await server.crash();
  await server.start();
  expect(await outcomeOf(agent, id)).toMatchObject({
    state: "failed",
    message: expect.stringContaining("server stopped"),
  });
  await until(async () => (await agent.account()).held_cents === 0, "the hold to end");
  expect((await outcomeOf(agent, id)).cost_cents).toBe((await agent.account()).spent_cents);
  expect((await agent.ok("GET", "/sandboxes")).sandboxes).toEqual([]);
  expect((await build(agent, { name: "cut", steps: [steps[0]] })).cached).toBe(1);
});

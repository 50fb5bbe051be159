import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cliWith } from "../cli/support.ts";
import { overHttp } from "../mcp/support.ts";
import { Api, Box } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { act, reboot } from "./task.ts";

const server = useServer({ env: { CORRAL_PRICES_SLICE_MS: "2000" } });
const api = new Api(server);
const owner = new Api(server, "ownerKey");
const folder = () => join(server.home, "volumes");
const make = async (name, agent = api, size_mib = 32) => (await agent.ok("POST", "/volumes", { name, size_mib })).data;
const refusal = async (volumes, agent = api) => (await agent.call("POST", "/sandboxes", { volumes })).error;

test("a volume outlives its sandbox, and takes one writer or many readers", async () => {
  const { volume_id } = await make("Shared");
  const attempts = await Promise.all(
    [1, 2, 3].map(() => api.call("POST", "/sandboxes", { volumes: [{ name: "shared" }] })),
  );
  expect(attempts.map(({ error }) => error).sort()).toEqual(["volume_in_use", "volume_in_use", undefined]);
  const { data } = attempts.find(({ error }) => !error);
  expect(data.volumes).toEqual([{ name: "shared", path: "/mnt/shared", read_only: false }]);
  const writer = new Box(api, data.sandbox_id);
  expect(await writer.sh("ls -A /mnt/shared; echo kept > /mnt/shared/note")).toBe("");
  expect((await writer.exec("head -c 40M /dev/zero > /mnt/shared/big")).stderr).toContain("No space left");
  await act(writer, "stop");
  const reading = [{ name: "shared", path: "/home/user/in/", read_only: true }];
  expect(await refusal(reading)).toBe("volume_in_use");
  expect(await api.call("DELETE", "/volumes/shared")).toMatchObject({ error: "volume_in_use" });
  await writer.close();

  const readers = await Promise.all([api.sandbox({ volumes: reading }), api.sandbox({ volumes: reading })]);
  expect(await refusal([{ name: "shared" }])).toBe("volume_in_use");
  expect((await api.ok("GET", "/volumes")).volumes[0].mounted_by.sort()).toEqual(readers.map(({ id }) => id).sort());
  for (const reader of readers) {
    expect(await reader.sh("cat in/note")).toBe("kept");
    expect((await reader.exec("sudo rm in/note")).stderr).toContain("Read-only");
    await reader.close();
  }
  await api.ok("DELETE", "/volumes/shared");
  expect(readdirSync(folder())).not.toContain(volume_id);
});

test("it stays mounted through a save, a reboot and a rollback, and is no part of a copy", async () => {
  await make("work");
  const box = await api.sandbox({ volumes: [{ name: "work", path: "/data" }] });
  await box.start("exec 3>/data/log; echo one >&3; until [ -e ~/go ]; do sleep 0.1; done; echo two >&3");
  await box.sh("until [ -s /data/log ]; do sleep 0.05; done");
  for (const action of ["fork", "snapshot"]) {
    expect(await api.call("POST", `${box.path}/${action}`)).toMatchObject({ error: "unsupported" });
  }
  await act(box, "snapshot", { name: "early", files_only: true });
  expect(await act(box, "pause", { to_disk: true })).toMatchObject({ memory: "on_disk" });
  await reboot(server);
  await act(box, "resume");
  await box.sh("touch go; timeout 10 sh -c 'until grep -q two /data/log; do sleep 0.05; done'");
  await act(box, "rollback", { snapshot: "early" });
  expect(await box.sh("echo $(cat /data/log; ls)")).toBe("one two");
  expect(await (await api.sandbox({ snapshot: "early" })).sh("ls /data")).toBe("");
});

test("a reader can mount one whose journal was left unfinished", async () => {
  const { volume_id } = await make("dirty");
  const file = join(folder(), volume_id, "ext4-volume-1.img");
  execFileSync("debugfs", ["-w", "-R", "feature needs_recovery", file], { stdio: "ignore" });
  const box = await api.sandbox({ volumes: [{ name: "dirty", read_only: true }] });
  expect(await box.sh("stat -c %U /mnt/dirty")).toBe("user");
});

test("it belongs to one key, counts against its storage, and is billed until it is deleted", async () => {
  const agent = await api.withNewKey({ max_storage_mib: 1100 });
  const { volume_id } = await make("mine", agent, 1024);
  const another = async (name, size_mib, by = agent) => (await by.call("POST", "/volumes", { name, size_mib })).error;
  expect([await another("mine", 16), await another("more", 100)]).toEqual(["already_exists", "quota_exceeded"]);
  expect(await another("free", 1024, await api.withNewKey({ monthly_limit_cents: 0 }))).toBe("monthly_limit");
  expect(await agent.call("POST", "/sandboxes", { disk_mib: 100 })).toMatchObject({ error: "quota_exceeded" });
  expect([await refusal([{ name: "mine" }]), await refusal([{ name: volume_id }])]).toEqual(
    Array(2).fill("volume_not_found"),
  );
  expect(await api.call("DELETE", `/volumes/${volume_id}`)).toMatchObject({ error: "volume_not_found" });
  expect((await agent.ok("GET", "/disk-usage")).items).toMatchObject([{ kind: "volumes", name: volume_id }]);

  mkdirSync(join(folder(), "vol_unrecorded"));
  await server.restart();
  await until(() => !readdirSync(folder()).includes("vol_unrecorded"), "the sweep");
  expect(readdirSync(folder())).toContain(volume_id);
  await owner.ok("DELETE", `/volumes/${volume_id}`);
  expect(await owner.ok("POST", "/ledger/verify")).toMatchObject({ balanced: true });
});

test("paths that would hide the system or each other are refused", async () => {
  await Promise.all([make("a"), make("b")]);
  const paths = ["/", "data", "/usr/lib", "/home/user/", "/mnt/../etc", "/.corral", "/a b", "//etc"];
  const pairs = [
    ["a", "/x", "a", "/y"],
    ["a", "/x", "b", "/x/y"],
  ];
  for (const path of paths) expect(await refusal([{ name: "a", path }]), path).toBe("invalid_request");
  for (const [name, path, other, otherPath] of pairs) {
    expect(
      await refusal([
        { name, path },
        { name: other, path: otherPath },
      ]),
    ).toBe("invalid_request");
  }
});

test("a path that a file of the image is in the way of is refused, and folders made in the home are the user's", async () => {
  await make("placed");
  for (const path of ["/var/lib/dpkg/status", "/var/lib/dpkg/status/below"]) {
    expect(await api.call("POST", "/sandboxes", { volumes: [{ name: "placed", path }] })).toMatchObject({
      error: "invalid_request",
      message: expect.stringContaining(path),
    });
  }
  const box = await api.sandbox({ volumes: [{ name: "placed", path: "/home/user/a/b/c" }] });
  expect(await box.sh("touch a/x a/b/y && stat -c %U:%G a a/b a/b/c | uniq")).toBe("user:user");
});

test("an agent keeps files on one over MCP", async () => {
  const agent = await overHttp(server);
  await agent.data("volumes", { action: "create", name: "notes", size_mib: 16 });
  const box = await agent.sandbox({ network: "none", volumes: [{ name: "notes" }] });
  await box.sh("touch /mnt/notes/a");
  expect((await agent.data("volumes", { action: "list" })).volumes).toContainEqual(
    expect.objectContaining({ name: "notes", mounted_by: [box.sandbox_id] }),
  );
  await box.data("close_sandbox");
  // Another name for `remove`.
  await agent.data("volumes", { action: "delete", name: "notes" });
});

test("the files of one that the database does not know are kept", async () => {
  const { volume_id } = await make("forgotten");
  renameSync(join(folder(), volume_id), join(folder(), "vol_forgotten"));
  mkdirSync(join(folder(), "vol_unfinished"));
  await server.restart();
  await until(() => !readdirSync(folder()).includes("vol_unfinished"), "the sweep");
  expect(readdirSync(folder())).toContain("vol_forgotten");
  rmSync(join(folder(), "vol_forgotten"), { recursive: true });
});

test("one whose files have gone says so, and can be deleted", async () => {
  rmSync(join(folder(), (await make("hollow")).volume_id), { recursive: true });
  expect(await refusal([{ name: "hollow" }])).toBe("volume_not_found");
  await api.ok("DELETE", "/volumes/hollow");
});

test("a file or link that is put in a mount point's way is moved aside at the next boot", async () => {
  await Promise.all([make("filed"), make("linked")]);
  const volumes = [
    { name: "filed", path: "/home/user/p/v" },
    { name: "linked", path: "/srv/p/v" },
  ];
  const box = await api.sandbox({ volumes });
  await box.sh("echo one > p/v/note; echo two > /srv/p/v/note; mv p q; echo three > p");
  await box.sh("sudo sh -ec 'cd /srv; mv p q; mkdir p; ln -s /usr p/v'");
  await act(box, "stop");
  await act(box, "start");
  expect(await box.sh("echo $(cat p/v/note /srv/p/v/note p.moved; readlink /srv/p/v.moved)")).toBe(
    "one two three /usr",
  );
});

test("the command line removes another key's volume by its id, never by its name", async () => {
  const { volume_id } = await make("owned", owner);
  const { corral } = cliWith(() => ({ CORRAL_HOME: server.home }));
  expect((await corral(["volumes", "remove", "owned"])).stderr).toContain("no volume owned");
  expect((await corral(["volumes", "remove", volume_id])).code).toBe(0);
});

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { keeperPids } from "../support/leftovers.ts";
import { pidsIn } from "../support/machine.ts";
import { useServer, WITH_POOL } from "../support/server.ts";

const server = useServer({ env: { ...WITH_POOL, HOST_ONLY_SECRET: "canary-7f3a" } });
const api = new Api(server);

test("it is gVisor, with nothing of the host in sight, even for root", async () => {
  const box = await api.sandbox();
  writeFileSync(join(server.home, "host-file"), "canary-7f3a");
  expect(await box.sh("hostname; cat /proc/version; ps -o args= 1")).toMatch(
    /^sandbox\nLinux version 4\.4\.0.*\n.*\.corral\/init /,
  );
  const everything =
    "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/mounts /proc/1/mountinfo; ls -l /proc/1/fd /dev";
  const { stdout } = await box.exec(everything, { user: "root" });
  expect(stdout).toContain("/home/user");
  for (const secret of ["canary-7f3a", server.home, server.key, server.ownerKey, "serve", "host:["]) {
    expect(stdout).not.toContain(secret);
  }
  expect((await box.exec(["ls", server.home], { user: "root" })).exit_code).toBe(2);
});

test("a link that the guest makes leads only to the guest's files", async () => {
  const box = await api.sandbox();
  const hostFile = join(server.home, "credentials.json");
  await box.sh(`ln -s ${hostFile} absolute; ln -s ${"../".repeat(12)}${hostFile} relative`);
  for (const path of ["absolute", "relative", `${"../".repeat(12)}${hostFile}`]) {
    expect(await api.call("GET", box.file("/content", { path }))).toMatchObject({ error: "file_not_found" });
  }
});

test("sandboxes share no files or processes, and the image stays as it was", async () => {
  const first = await api.sandbox();
  await first.sh("sleep 600 & touch ~/mine /tmp/mine; sudo rm /usr/bin/git; sudo touch /etc/mine");
  const second = await api.sandbox();
  expect(await second.sh("ls ~/mine /tmp/mine /etc/mine 2>/dev/null; pgrep sleep; command -v git")).toBe(
    "/usr/bin/git",
  );
});

test("the guest's namespace and the gate's are joined to each other and to nothing else", async () => {
  const box = await api.sandbox();
  const linksOf = (pid) => JSON.parse(String(execFileSync("nsenter", ["-t", String(pid), "-n", "ip", "-j", "link"])));
  const gate = linksOf(keeperPids(join(server.home, "sandboxes", box.id))[0]);
  expect(gate.map((link) => link.ifname)).toEqual(["lo", "gate"]);
  // The file server has a namespace of its own, with no link at all.
  const guestSides = pidsIn(server.home, box.id)
    .flatMap(linksOf)
    .filter((link) => link.ifname !== "lo");
  expect(new Set(guestSides.map((link) => `${link.ifname} ${link.link_index}`))).toEqual(
    new Set([`eth0 ${gate[1].ifindex}`]),
  );
});

test("a stranger on the link's port changes nothing", async () => {
  const box = await api.sandbox();
  const code = `
import os, socket, struct
for payload in [b"GET / HTTP/1.1\\r\\n\\r\\n", os.urandom(5000), struct.pack("<IBIII", 10, 1, 0, 1, 1) + b"x\\0"] * 40:
    with socket.create_connection(("100.64.0.1", 7)) as connection:
        try: connection.sendall(payload); connection.settimeout(0.05); assert connection.recv(1) == b""
        except OSError: pass
print("survived")`;
  expect(await box.sh(["python3", "-c", code])).toBe("survived");
});

test("root wrecking the system ends in an honest answer, and the home can still be read", async () => {
  const box = await api.sandbox({ files: { kept: "safe" } });
  await box.exec("sudo rm -rf /etc /usr/bin");
  expect(await box.exec("true")).toMatchObject({ exit_code: 127 });
  expect(String(await box.read("kept"))).toBe("safe");
});

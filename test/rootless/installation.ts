import { join } from "node:path";
import { expect, test } from "vitest";
import { Api, Box } from "../support/api.ts";
import { TestServer } from "../support/server.ts";
import type { TestUser } from "../support/user.ts";

export function installation(server: TestServer, user: TestUser) {
  test("the user backs the installation up and restores it, with its files' owners and what was deleted", async () => {
    const api = new Api(server);
    await api.ok("POST", "/volumes", { name: "backed-up", size_mib: 16 });
    const box = await api.sandbox({ volumes: [{ name: "backed-up", path: "/data" }] });
    await box.sh("echo a > note; echo b > /data/note; sudo sh -c 'rm -r /etc/apt; mkdir /etc/apt; touch /etc/apt/new'");
    const copy = new TestServer({ user });
    const home = join(user.home, "restored");
    const backup = await user.corral(["backup", "all.tgz", "--no-assets"], { CORRAL_HOME: server.home });
    expect(backup.code, backup.stderr).toBe(0);
    const restore = await user.corral(["restore", "all.tgz"], { CORRAL_HOME: home });
    expect(restore.code, restore.stderr).toBe(0);
    copy.home = home;
    try {
      const again = new Box(new Api(await copy.start()), box.id);
      await again.api.ok("POST", `${box.path}/start`);
      expect(await again.sh("cat note /data/note; ls /etc/apt; stat -c %U note /etc/apt")).toBe(
        "a\nb\nnew\nuser\nroot",
      );
    } finally {
      await copy.stop();
    }
    await box.close();
    await api.ok("DELETE", "/volumes/backed-up");
  });
}

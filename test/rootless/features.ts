/** What works differently without root, beyond the suite in test/tiers. */
import { expect, test } from "vitest";
import { Corral } from "../../src/sdk/node.ts";
import { makeImage } from "../gate/registry.ts";
import { act, EVERYTHING, FILES, mark, marksOf, reboot, tell } from "../state/task.ts";
import { Api, Box } from "../support/api.ts";
import { rewritten } from "../support/backups.ts";
import type { TestServer } from "../support/server.ts";
import { build, run } from "../templates/support.ts";

/** An overlay marks these two with a device and an attribute, which a copy must keep. */
const CHANGE_SYSTEM = "sudo sh -c 'rm /etc/issue; rm -r /etc/apt; mkdir /etc/apt; touch /etc/apt/new'";
const SHOW_SYSTEM = "ls /etc/apt; test ! -e /etc/issue";

export function features(server: TestServer) {
  const [api, owner] = [new Api(server), new Api(server, "ownerKey")];

  test("a later server takes a running sandbox over, and its saved memory wakes in a new namespace", async () => {
    const box = await mark(await api.sandbox());
    await server.crash();
    await server.start();
    const [child] = (await act(box, "fork")).sandboxes.map(({ sandbox_id }) => new Box(api, sandbox_id));
    expect([await marksOf(child), (await tell(child, 2)).sum]).toEqual([EVERYTHING, 3]);
    await act(box, "pause", { to_disk: true });
    await reboot(server);
    await act(box, "resume");
    expect([await marksOf(box), await marksOf(child)]).toEqual([EVERYTHING, FILES]);
    await child.close();
  });

  test("a rollback and a backup bring back memory, owners and what was deleted from the image", async () => {
    const box = await mark(await api.sandbox());
    await box.sh(`${CHANGE_SYSTEM}; truncate -s 1G holes; sudo install -o 65534 -m 640 mark nobodys`);
    await act(box, "snapshot", { name: "whole" });
    await box.sh("sudo rm -r ~/* /etc/apt /etc/mark");
    await act(box, "rollback", { snapshot: "whole" });

    const backup = Buffer.from(await (await api.raw("GET", "/snapshots/whole/export")).arrayBuffer());
    await api.ok("DELETE", "/snapshots/whole");
    const upload = (body) => owner.call("POST", "/snapshots/import?key=default", undefined, { body });
    const ofRoot = await rewritten(backup, (manifest) => {
      manifest.disk = "ext4-loop-1";
      manifest.files.push({ name: "disk.img", size_bytes: 10 * 2 ** 30 });
    });
    expect(await upload(ofRoot)).toMatchObject({ error: "unsupported", message: expect.stringContaining("as root") });
    const { data } = await upload(backup);
    expect(data).toMatchObject({ has_memory: true, warnings: [] });
    expect(data.size_bytes).toBeLessThan(200 << 20);

    for (const each of [box, await api.sandbox({ snapshot: "whole" })]) {
      expect([await marksOf(each), (await tell(each, 2)).sum]).toEqual([EVERYTHING, 3]);
      expect(await each.sh(`stat -c '%U %a' nobodys mark; ${SHOW_SYSTEM}`)).toBe("nobody 640\nuser 644\nnew");
    }
  });

  test("a template keeps what its steps made and removed", async () => {
    await build(api, { name: "own", steps: [run(CHANGE_SYSTEM), run("echo built > ~/note", "user")] });
    const box = await api.sandbox({ template: "own" });
    expect(await box.sh(`cat note; stat -c %U note; ${SHOW_SYSTEM}`)).toBe("built\nuser\nnew");
  });

  test("an image keeps its owners, and one with ids that the user lacks is refused", async () => {
    const { images } = new Corral({ url: server.url, apiKey: server.key });
    const load = async (uid) =>
      images.load(await (await makeImage([[{ name: "file", uid, gid: uid }]])).dockerArchive("example.com/own:1"));
    await expect(load(70_000)).rejects.toMatchObject({
      code: "image_invalid",
      message: expect.stringContaining("up to 65536"),
    });
    const box = await api.sandbox({ image: (await load(1000)).name });
    expect(await box.sh("[[ -O /file ]] && echo mine")).toBe("mine");
  });
}

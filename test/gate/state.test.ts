import { expect, test } from "vitest";
import { act } from "../state/task.ts";
import { Box } from "../support/api.ts";
import { WITH_POOL } from "../support/server.ts";
import { get, refusedBy, useLab } from "./lab.ts";

const lab = useLab(WITH_POOL);
const { api, owner } = lab;
const addressOf = (box, name) => box.sh(`getent ahostsv4 ${name} | head -1 | cut -d' ' -f1`);

test("after a rollback to another sandbox's memory, a remembered address leads where it led there", async () => {
  await lab.http();
  const network = { allow: ["one.lab.test", "two.lab.test"] };
  const [source, box] = [await api.sandbox({ network }), await api.sandbox({ network })];
  const remembered = await addressOf(source, "one.lab.test");
  expect(await addressOf(box, "two.lab.test")).toBe(remembered);
  await act(box, "rollback", { snapshot: (await act(source, "snapshot")).snapshot_id });
  await get(box, "--resolve", `one.lab.test:80:${remembered}`, "http://one.lab.test");
  const { connections } = await api.ok("GET", `${box.path}/connections`);
  expect(connections.map(({ host }) => host)).toEqual(["one.lab.test"]);
});

test("the gate and a secret work after a wake from the disk and in a fork, under the fork's own rules", async () => {
  await lab.https((request, response) => response.end(String(request.headers.authorization === "the-real-value")));
  await lab.http();
  await owner.ok("PUT", "/secrets/TOKEN", { value: "the-real-value", hosts: ["api.lab.test"] });
  const network = { allow: ["api.lab.test", "one.lab.test"] };
  const parent = await owner.sandbox({ network, secrets: ["TOKEN"] });
  await act(parent, "pause", { to_disk: true });
  await act(parent, "resume");
  const { sandboxes } = await act(parent, "fork", { network: { allow: ["api.lab.test"] } });
  const child = new Box(owner, sandboxes[0].sandbox_id);
  for (const box of [parent, child]) {
    expect(await box.sh('curl -fsS -H "Authorization: $TOKEN" https://api.lab.test')).toBe("true");
  }
  expect(await get(parent, "http://one.lab.test")).toBe("hello from one.lab.test");
  expect(await refusedBy(child, "http://one.lab.test")).not.toMatch(/not refused/);
  await child.close();
});

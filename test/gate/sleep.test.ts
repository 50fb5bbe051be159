import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { act } from "../state/task.ts";
import { Box } from "../support/api.ts";
import { until } from "../support/server.ts";
import { get, useLab } from "./lab.ts";

const lab = useLab();
const { api } = lab;
const network = { allow: ["a.lab.test"] };

test("an address looked up before a save still works after it, and in a fork only if its policy allows", async () => {
  await lab.http();
  const box = await api.sandbox({ network });
  const address = await box.sh("getent hosts a.lab.test | cut -d' ' -f1");
  const fetch = (each) => each.exec(`curl -sS --resolve a.lab.test:80:${address} http://a.lab.test`);
  await act(box, "pause", { to_disk: true });
  await act(box, "resume");
  const fork = async (params) => new Box(api, (await act(box, "fork", params)).sandboxes[0].sandbox_id);
  const [open, shut] = [await fork({}), await fork({ network: "none" })];
  for (const each of [box, open]) expect((await fetch(each)).stdout).toBe("hello from a.lab.test");
  expect(await fetch(shut)).toMatchObject({ stdout: "", refused: [{ rule: "none" }] });
  for (const child of [open, shut]) await child.close();
});

test("network traffic keeps a session awake", async () => {
  await lab.http();
  const [talking, silent] = [await api.sandbox({ network }), await api.sandbox({ network })];
  const loop = (line) => `(exec 4<> <(:); while :; do ${line}; read -t 0.5 -u 4; done) >/dev/null 2>&1 &`;
  await talking.sh(loop("printf 'GET / HTTP/1.0\\r\\n\\r\\n' > /dev/tcp/a.lab.test/80"));
  await silent.sh(loop(":"));
  for (const box of [talking, silent]) await api.ok("PATCH", box.path, { auto_sleep_ms: 3000 });
  await until(async () => (await silent.info()).state_reason === "idle", "the silent one to sleep");
  await sleep(2000);
  expect((await talking.info()).state).toBe("running");
  expect(await get(silent, "http://a.lab.test")).toBe("hello from a.lab.test");
});

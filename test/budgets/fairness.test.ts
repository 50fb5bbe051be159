import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FairQueue } from "../../src/worker/fairness.ts";
import { Api, Box } from "../support/api.ts";
import { cgroupOf } from "../support/machine.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";

const server = useServer({ env: { ...WITH_POOL, CORRAL_LIMITS_MAX_SANDBOXES: "10" } });
const api = new Api(server);

test("a greedy key leaves the last places to others, and gets no more of the CPUs for having more sandboxes", async () => {
  const [greedy, modest] = [await api.withNewKey(), await api.withNewKey()];
  const replies = await Promise.all(Array.from({ length: 30 }, () => greedy.call("POST", "/sandboxes", {})));
  const many = replies.filter(({ ok }) => ok).map(({ data }) => new Box(greedy, data.sandbox_id));
  expect(many).toHaveLength(9);
  expect(replies.find(({ ok }) => !ok)).toMatchObject({
    error: "at_capacity",
    message: expect.stringMatching(/kept for/),
  });
  const one = await modest.sandbox();

  const awake = many.slice(0, 4);
  for (const box of [...awake, one]) await box.start("sleep 600");
  function weightOf(box) {
    const { version, cpu } = cgroupOf(server.home, box.id).paths;
    return Number(readFileSync(join(cpu, version === 2 ? "cpu.weight" : "cpu.shares"), "utf8"));
  }
  await until(
    () => awake.every((box) => weightOf(box) * 4 === weightOf(one)),
    "equal weights for the two keys",
    10_000,
  );
});

test("a boot never waits behind another key's backlog", async () => {
  const queue = new FairQueue(2);
  const order = [];
  const job = (tenant) => queue.run(tenant, () => new Promise(setImmediate).then(() => order.push(tenant)));
  await Promise.all([...Array(50).fill("greedy"), "modest"].map(job));
  expect(order.indexOf("modest")).toBeLessThanOrEqual(3);
});

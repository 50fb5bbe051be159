import { expect, test } from "vitest";
import { run } from "./machines.ts";
import { CHART } from "./release.ts";

const LEAST = { "image.repository": "a", "database.secretName": "b", "s3.url": "http://c", "s3.secretName": "d" };

const render = (values: Record<string, unknown>) =>
  run("helm", ["template", CHART, ...Object.entries(values).map(([key, value]) => `--set=${key}=${value}`)]);

test.each(Object.keys(LEAST))("the chart asks for %s", async (key) => {
  await expect(render({ ...LEAST, [key]: "" })).rejects.toThrow(`Set ${key} to`);
});

test.each([
  ["api.replica", 3, /additional propert.*replica/i],
  ["worker.homePath", "relative", /homePath/],
  ["settings.port", 80, /The chart decides settings.port/],
  ["settings.s3.secret", "hunter2", /The chart decides settings.s3.secret/],
])("it refuses %s=%s", async (key, value, message) => {
  const { stderr } = await render({ ...LEAST, [key]: value }).catch((error) => error);
  expect(stderr).toMatch(message);
});

test("a worker is given longer than it waits for its sandboxes to be moved", async () => {
  expect(await render(LEAST)).toContain("terminationGracePeriodSeconds: 300\n");
  expect(await render({ ...LEAST, "settings.cluster.drain_ms": 3_600_000 })).toContain("Seconds: 3660\n");
});

import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Estimate } from "../../src/contract/estimates.ts";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { overHttp } from "../mcp/support.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { useServer } from "../support/server.ts";

const server = useServer();
const WORKLOAD = ["--vcpu", "1", "--memory-gib", "2", "--hours", "50", "--cpu-busy", "10%"];

test("the command needs no server, and leaves nothing in the home", async () => {
  const home = temporaryFolder();
  const { corral } = cliWith(() => ({ CORRAL_HOME: home }));
  const { stdout, stderr } = await corral(["estimate", ...WORKLOAD, "--provider", "E2B,runpod", "--explain"]);
  expect(stdout).toMatch(/^e2b +hobby +4.14 +4.14 +0 +2026-10-25 +50 vCPU-h x 0.0504 \+ 100 GiB-h x 0.0162$/m);
  expect(stdout).toMatch(/runpod sells only GPUs[\s\S]*Paused is free/);
  expect(stderr).toContain("None was checked against a bill");
  expect(readdirSync(home)).toEqual([]);
});

test.each([
  [["--hours", "2,500"], "no unit or comma"],
  [["--hours", "1", "--vcpu", "0"], "--vcpu: Too small"],
  [["--from-history", "--hours", "1"], "--hours does not go with --from-history"],
])("%j is refused in the command's own words", async (args, reason) => {
  const { corral } = cliWith(() => ({ CORRAL_HOME: temporaryFolder() }));
  expect(await corral(["estimate", ...args])).toMatchObject({ code: 125, stderr: expect.stringContaining(reason) });
});

test("the command, the API, the SDK and MCP agree, under the operator's prices", async () => {
  writeFileSync(join(server.home, "prices.toml"), "[e2b]\nvcpu_hour_usd = 0.1\n");
  await server.restart();
  const offline = await cliWith(() => ({ CORRAL_HOME: server.home })).json("estimate", ...WORKLOAD);
  expect(Estimate.parse(offline).rows).toContainEqual(expect.objectContaining({ provider: "e2b", total_usd: 6.62 }));

  const fields = { vcpus: 1, memory_gib: 2, hours: 50, cpu_busy: 0.1 };
  const headers = { authorization: `Bearer ${server.key}`, "content-type": "application/json" };
  const reply = await fetch(`${server.url}/api/v1/estimate`, { method: "POST", headers, body: JSON.stringify(fields) });
  expect(await reply.json()).toEqual(offline);
  const { rows } = await (await overHttp(server)).data("estimate_cost", fields);
  expect(rows).toEqual(offline.rows.map(({ lines: _, ...row }) => row));
  const client = new Corral({ url: server.url, apiKey: server.key });
  const viaSdk = await client.estimate({ vcpus: 1, memoryGib: 2, hours: 50, cpuBusy: 0.1 });
  expect(viaSdk.rows.map((row) => row.totalUsd)).toEqual(rows.map((row) => row.total_usd));
  await expect(client.estimate({ hours: 1, providers: ["nope"] })).rejects.toMatchObject({ code: "unknown_service" });
});

test("a real session's history costs on local what it was charged", async () => {
  const client = new Corral({ url: server.url, apiKey: server.key });
  const sandbox = await Sandbox.create({ client });
  await sandbox.exec("sleep 0.3");
  await sandbox.close();
  const { history, rows } = await cliWith(() => server.env).json("estimate", "--from-history");
  expect(history).toMatchObject({ sandboxes: 1, charged_usd: expect.toSatisfy((usd) => usd > 0) });
  const local = rows.find(({ provider }) => provider === "local");
  expect(Math.abs(local.usage_usd - history.charged_usd)).toBeLessThan(1.5e-6);
});

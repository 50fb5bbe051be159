import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cliWith } from "../cli/support.ts";
import { standIn, temporaryFolder } from "../sdk/support.ts";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";
import { overHttp, overStdio } from "./support.ts";

const server = useServer();

test("the local server is started by the first call and not before, and again after it has gone", async () => {
  const home = temporaryFolder();
  const env = { CORRAL_HOME: home, CORRAL_PORT: "0", CORRAL_POOL_SIZE: "0", CORRAL_IDLE_EXIT_MS: "3000" };
  const { corral } = cliWith(() => env);
  const agent = await overStdio({ env });
  onTestFinished(async () => expect((await corral(["down", "--all"])).code).toBe(0));
  const serverFile = join(home, "server.json");
  expect((await agent.client.listTools()).tools).toHaveLength(23);
  expect(existsSync(serverFile)).toBe(false);

  expect(await agent.data("get_account")).toMatchObject({ key_name: "default" });
  await expect.poll(() => existsSync(serverFile)).toBe(false);
  const { sandbox_id } = await agent.data("create_sandbox", { network: "none" });
  await agent.data("write_file", { sandbox_id, path: "kept", content: "yes" });
  expect((await corral(["down"])).code).toBe(0);
  expect(await agent.data("read_file", { sandbox_id, path: "kept" })).toMatchObject({ content: "yes" });
  expect(JSON.parse(readFileSync(serverFile, "utf8")).pid).toBeGreaterThan(0);
  expect(agent.errors).toEqual([]);
});

test("a key with no URL is used on the local server, and a wrong one is explained", async () => {
  const withKey = (CORRAL_API_KEY) => overStdio({ env: { CORRAL_HOME: server.home, CORRAL_API_KEY } });
  expect(await (await withKey(server.ownerKey)).call("get_account")).toMatchObject({
    data: { owner: true },
    remaining_cents: null,
  });
  expect(await (await withKey("wrong")).call("get_account")).toMatchObject({ error: "unauthorized" });
});

test("a server that is foreign or down still leaves tools, which say what is wrong", async () => {
  const foreign = await standIn((_, response) => response.writeHead(404).end("<html>"));
  const agent = await overStdio(server, { env: { CORRAL_URL: foreign.url } });
  expect((await agent.client.listTools()).tools).toHaveLength(23);
  expect(await agent.call("get_account")).toMatchObject({
    error: "connection_failed",
    message: expect.stringMatching(/HTTP 404/),
  });
  await foreign.stop();
  expect(await agent.call("get_account")).toMatchObject({
    error: "connection_failed",
    message: expect.stringMatching(/No answer/),
  });
});

test("a client that quits leaves no command running", async () => {
  const box = await (await overHttp(server)).sandbox();
  const agent = await overStdio(server);
  const call = agent.call("run_command", { sandbox_id: box.sandbox_id, command: "sleep 600" }).catch(() => {});
  const exits = async () => {
    const { processes } = await new Api(server).ok("GET", `/sandboxes/${box.sandbox_id}/processes`);
    return processes.map(({ exit }) => exit?.signal);
  };
  await expect.poll(exits).toEqual([undefined]);
  await Promise.all([agent.client.close(), call]);
  await expect.poll(exits).toEqual(["SIGKILL"]);
});

test("it ends with its stdin, and refuses a bad --project at once, with nothing on stdout", async () => {
  const { corral } = cliWith(() => server.env);
  expect(await corral(["mcp"])).toMatchObject({ code: 0, stdout: "", stderr: "" });
  expect(await corral(["mcp", "--project", "/"])).toMatchObject({
    code: 125,
    stdout: "",
    stderr: expect.stringMatching(/home folder/),
  });
  const missing = join(temporaryFolder(), "missing");
  expect(await corral(["mcp", "--project", missing])).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(/is not a folder/),
  });
});

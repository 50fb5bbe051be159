import { linkSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Corral, Sandbox } from "../../src/sdk/node.ts";
import { cliWith } from "../cli/support.ts";
import { overHttp, writeFiles } from "../mcp/support.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";

const server = useServer();
const cli = cliWith(() => server.env);
const client = () => new Corral({ url: server.url, apiKey: server.key });

test("the CLI builds a folder, less what .dockerignore names, and manages the template", async () => {
  const folder = temporaryFolder();
  writeFiles(folder, {
    Dockerfile: Buffer.from(
      "\uFEFFFROM base\r\nWORKDIR /app\r\nCOPY . .\r\nRUN printf '\\033[1mbold\\033]0;x\\n'\r\n",
      "utf16le",
    ),
    ".dockerignore": "\uFEFFDockerfile \r\n.dockerignore\r\nbuilt\r\n!built/keep\r\n**/*.log\r\n",
    ...{ "built/drop": "", "built/keep": "", "src/a.log": "", "src/@é.txt": "text" },
  });
  linkSync(join(folder, "src/@é.txt"), join(folder, "twin"));
  symlinkSync("/etc/hostname", join(folder, "link"));
  const built = await cli.corral(["templates", "build", "site", folder, "--network", "none", "--tag", "v1"]);
  expect(built).toMatchObject({ code: 0, stderr: expect.stringContaining("  bold\\u001b]0;x") });
  const listing = await cli.corral(["run", "--template", "site:v1", "--", "find . ! -type d | sort; cat twin link"]);
  expect(listing.stdout).toBe("./built/keep\n./link\n./src/@é.txt\n./twin\ntextsandbox\n");

  await cli.json("templates", "tag", "site:v1", "stable");
  expect((await cli.corral(["templates", "list"])).stdout).toMatch(/site +stable +default/);
  const [{ build_id }] = (await cli.json("templates", "builds", "site")).builds;
  expect((await cli.corral(["templates", "logs", build_id])).stderr).toContain("Step 2: COPY . .");
  expect((await cli.json("templates", "remove", "site")).templates).toHaveLength(2);

  const failing = await cli.corral(["templates", "build", "x", "-f", "-"], {
    stdin: '[{"type":"run","command":"exit 7"}]',
  });
  expect(failing).toMatchObject({ code: 125, stderr: expect.stringContaining("exited with 7") });
  expect((await cli.corral(["templates", "build", "x", join(folder, "src")])).stderr).toContain("Dockerfile");
});

test("aborting the SDK's build cancels it", async () => {
  const leaving = new AbortController();
  const steps = [{ type: "run", command: "echo begun; sleep 600" }];
  const onLog = ({ text }) => void (text === "begun" && leaving.abort());
  const building = client().templates.build("left", { steps, network: "none", onLog, signal: leaving.signal });
  await expect(building).rejects.toMatchObject({ code: "aborted" });
  expect(await client().templates.builds({ name: "left" })).toMatchObject([{ state: "failed" }]);
});

test("an agent builds a template and starts from it over MCP", async () => {
  const agent = await overHttp(server);
  const dockerfile = "FROM base\nRUN echo made | tee /made";
  const built = await agent.data("templates", { action: "build", name: "mine", dockerfile });
  expect(built).toMatchObject({ state: "ready", log_tail: expect.stringContaining("\nmade\n") });
  expect(await agent.data("templates", { action: "wait", name: "mine" })).toEqual(built);
  expect(await (await agent.sandbox({ template: "mine", network: "none" })).sh("cat /made")).toBe("made\n");
  expect((await agent.data("templates", { action: "remove", name: "mine" })).templates).toHaveLength(1);
});

test("the browser template builds on its first use, at no cost to the key, and Playwright drives Chromium", async () => {
  const agent = await new Api(server).withNewKey({ network: "none" });
  await agent.ok("POST", "/quote", { service: "local", action: "create_session", params: { template: "browser" } });
  expect((await new Api(server, "ownerKey").ok("GET", "/builds")).builds).toEqual([]);

  await using sandbox = await Sandbox.create({ url: server.url, apiKey: agent.key, template: "browser" });
  expect((await agent.history()).map(({ action }) => action)).toEqual(["create_session"]);
  const script = `
    import { createServer } from "node:http";
    import { chromium } from "playwright";
    const site = createServer(({ url }, reply) => {
      if (url === "/file") return reply.setHeader("content-disposition", "attachment").end("downloaded");
      reply.setHeader("content-type", "text/html").end('<a href="/file">Get</a>');
    }).listen(8000);
    const browser = await chromium.launch();
    const page = await browser.newPage({ viewport: { width: 320, height: 200 } });
    await page.goto("http://localhost:8000");
    await page.screenshot({ path: "page.png" });
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("a")]);
    await download.saveAs("file");
    await browser.close();
    site.close();`;
  const { stderr, outputs } = await sandbox.exec("node visit.mjs", {
    files: { "visit.mjs": script },
    outputs: ["file"],
  });
  expect([stderr, outputs[0].text]).toEqual(["", "downloaded"]);
  const path = join(temporaryFolder(), "page.png");
  await sandbox.files.download("page.png", path);
  const png = readFileSync(path);
  expect([png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual(["PNG", 320, 200]);
}, 900_000);

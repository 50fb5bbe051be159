import { readFileSync } from "node:fs";
import Database from "libsql";
import { expect, onTestFinished, test } from "vitest";
import { shuttingDown } from "../../src/contract/errors.ts";
import { DAY_MS } from "../../src/contract/units.ts";
import { succeed } from "../install/programs.ts";
import { Api } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { answer, expectAccessible, go, press, shows, useBrowser } from "./support.ts";

const server = useServer();
const { newPage, signedIn } = useBrowser(server);
const owner = new Api(server, "ownerKey");
const HOSTILE = '<img src=x onerror="document.title=1"><script>alert(1)</script>';
const PAGES = ["Overview", "Sandboxes", "History", "Keys", "Secrets", "Storage", "Services", "Estimate"];

async function namedKey(name, policy) {
  return new Api(server, (await owner.ok("POST", "/keys", { name, ...policy })).data.key);
}

async function saved(page, button) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, button)]);
  return { name: download.suggestedFilename(), content: readFileSync(await download.path()) };
}

test("`corral ui` signs in once, and a newcomer is told what to do on each empty page", async () => {
  const link = (await succeed(["bin/corral", "ui", "--no-open"], { env: { CORRAL_HOME: server.home } })).trim();
  const page = await newPage();
  await page.goto(link);
  await shows(page, "No sandbox is live. Press New sandbox");
  expect(page.url()).toBe(`${server.url}/ui/#/`);
  await expectAccessible(page, "empty");
  for (const [name, advice] of [
    ["Sandboxes", "Press New sandbox to start one"],
    ["History", "No call has been made yet"],
    ["Secrets", "Press New secret"],
    ["Storage", "corral snapshot ID"],
  ]) {
    await go(page, name);
    await shows(page, advice);
  }
  await page.reload();
  await shows(page, "Key: owner");

  const second = await newPage();
  await second.goto(link);
  await shows(second, "That link has been used");
  await expectAccessible(second, "sign-in");
  await second.getByLabel("Or give an API key").fill(` ${server.key} `);
  await press(second, "Sign in");
  await shows(second, "Key: default");
  const stored = await second.evaluate("JSON.stringify([sessionStorage, localStorage])");
  expect(stored).not.toContain(server.key);
  await press(second, "Sign out");
  await shows(second, "Sign in to Corral");
  expect(await new Api(server, /corral_signin_\w+/.exec(stored)[0]).call("GET", "/account")).toMatchObject({
    status: 401,
  });
});

test("the owner finds Monday's session on the first page, and stops it with the keyboard alone", async () => {
  const [research, evals] = [
    await namedKey("research", { monthly_limit_cents: 25 }),
    await namedKey("evals", { monthly_limit_cents: 50 }),
  ];
  const forgotten = await research.sandbox({ auto_sleep_ms: 0, metadata: { task: "crawl-archive" } });
  const oneOff = await evals.sandbox({ billing: "one_off", metadata: { suite: "nightly" } });
  await oneOff.sh("python3 -c 'print(6 * 7)'");
  await (await evals.sandbox({ auto_sleep_ms: 0, metadata: { suite: "regression" } })).sh("true");
  const database = new Database(`${server.home}/corral.db`, { timeout: 60_000 });
  database
    .prepare("update sandboxes set created_at_ms = created_at_ms - ? where id = ?")
    .run(3.1 * DAY_MS, forgotten.id);
  database.close();

  const page = await signedIn();
  const first = (name) => page.getByRole("region", { name }).locator("tbody tr").first();
  expect(await first("Oldest").innerText()).toMatch(
    new RegExp(`${forgotten.id}.*task=crawl-archive.*running.*research.*3 d 2 h`, "s"),
  );
  expect(await first("Dearest").innerText()).toContain(oneOff.id);
  await shows(page, "16¢ with every CPU busy");
  await page.getByRole("img", { name: /Spending by day/ }).waitFor();
  await page.getByRole("progressbar", { name: "The budget of evals" }).waitFor();
  await expectAccessible(page, "overview");

  const focused = () => page.evaluate("document.activeElement.ariaLabel");
  for (let presses = 0; (await focused()) !== `Kill ${forgotten.id}`; presses++) {
    expect(presses).toBeLessThan(10);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor();
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await page.getByText(forgotten.id).first().waitFor({ state: "detached" });
  expect((await forgotten.info()).state).toBe("ended");
});

test("the list is live, and pauses, resumes, forks and kills", async () => {
  const page = await signedIn();
  await go(page, "Sandboxes");
  const box = await new Api(server).sandbox({ metadata: { note: HOSTILE } });
  await box.sh("echo kept > file");
  const row = page.getByRole("row").filter({ hasText: box.id });
  await shows(row, HOSTILE);
  await press(page, `Pause ${box.id}`);
  await shows(row, "paused");
  expect((await box.info()).state).toBe("paused");
  await press(page, `Resume ${box.id}`);
  await press(page, `Fork ${box.id}`);
  await answer(page, "Fork", { "Cap, in cents": "0.0001" });
  await shows(page.getByRole("dialog"), "over your max_cost_cents");
  await expectAccessible(page, "dialog");
  await answer(page, "Fork", { "Cap, in cents": "5" });
  // The list can show the copy while the dialog is still open, and nothing behind that takes text.
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await shows(page, "2 sandboxes");
  await expectAccessible(page, "sandboxes");

  const child = (await owner.ok("GET", "/sandboxes?key=*")).sandboxes.find(({ origin }) => origin === box.id);
  await page.getByLabel("Search").fill(` ${child.sandbox_id.toUpperCase()}`);
  await shows(page, "1 sandbox");
  await press(page, `Kill ${child.sandbox_id}`);
  await answer(page, "Kill");
  await shows(page, "None matches");
});

test("a long list shows its newest before the rest have come", async () => {
  const one = await (await new Api(server).sandbox()).info();
  const all = Array.from({ length: 60 }, (_, index) => ({ ...one, sandbox_id: `copy${index}` }));
  const page = await signedIn();
  await page.route("**/api/v1/sandboxes?*", async (route) => {
    const limit = Number(new URL(route.request().url()).searchParams.get("limit"));
    const isWhole = limit >= all.length;
    if (isWhole) await shows(page, "copy49");
    await route.fulfill({ json: { sandboxes: all.slice(0, limit), next_cursor: isWhole ? null : "more" } });
  });
  await go(page, "Sandboxes");
  await shows(page, "60 sandboxes");
  await page.getByLabel("Search").fill("copy59");
  await shows(page, "1 sandbox");
});

test("one sandbox has a terminal, files, charts and a timeline, in which a guest's text stays text", async () => {
  const page = await signedIn();
  await press(page, "New sandbox");
  await answer(page, "Create");
  const screen = page.locator(".xterm-rows");
  await shows(screen, "user@sandbox");
  const id = /sandboxes\/(\w+)/.exec(page.url())[1];
  const [route, name] = [`/sandboxes/${id}`, "<b>é & #1.html"];
  onTestFinished(() => owner.ok("DELETE", route));
  await page.keyboard.type(
    `mkdir out; printf '\\033[38;2;255;99;71m%s\\033[0m\\n' "<i>$((6*7))</i>"; echo '<script>' > '${name}'\n`,
  );
  await shows(screen, "<i>42</i>");
  await expectAccessible(page, "terminal");
  await page.setViewportSize({ width: 1100, height: 800 });
  await page.keyboard.press("Shift+Tab");
  expect(await page.evaluate("document.activeElement.closest('.xterm')")).toBeNull();

  await go(page, "Files");
  await until(
    async () => (await owner.ok("GET", `${route}/processes`)).processes.every(({ exit }) => exit),
    "the shell to end",
  );
  expect(String((await saved(page, `Download ${name}`)).content)).toBe("<script>\n");
  await expectAccessible(page, "files");
  await press(page, "out/");
  await shows(page, "This folder is empty");
  const buffer = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 251));
  await page.locator("input[type=file]").setInputFiles({ name: "a b.bin", mimeType: "text/html", buffer });
  const back = await saved(page, "Download a b.bin");
  expect([back.name, back.content.equals(buffer)]).toEqual(["a b.bin", true]);
  await press(page, "Delete a b.bin");
  await answer(page, "Delete");
  await shows(page, "This folder is empty");

  await owner.ok("POST", `${route}/exec`, {
    command: `curl -m 5 http://example.com # ${HOSTILE}`,
    intent: `to ${HOSTILE}`,
  });
  await owner.call("POST", `${route}/fork`, { max_cost_cents: 0 });
  await go(page, "Timeline");
  for (const text of [
    `curl -m 5 http://example.com # ${HOSTILE}`,
    `Why: to ${HOSTILE}`,
    "over your max_cost_cents",
    "CPU, memory and storage so far",
  ])
    await shows(page, text);
  await shows(page.getByRole("row").filter({ hasText: "lookup" }), "refused");
  expect(await page.locator("main img, main script").count()).toBe(0);
  await expectAccessible(page, "timeline");

  await go(page, "Usage");
  await page.getByRole("img", { name: /^Memory over time, now [1-9]\d* MiB of 4,096/ }).waitFor();
  await page.getByRole("img", { name: /^CPU over time/ }).waitFor();
  await expectAccessible(page, "usage");
});

test("no shell is left to keep a sandbox awake, and a session that has reached its cap can go on", async () => {
  const box = await new Api(server).sandbox({ max_cost_cents: 5 });
  const shells = async () => (await owner.ok("GET", `${box.path}/processes`)).processes.filter(({ exit }) => !exit);
  const page = await signedIn();
  await page.goto(`${server.url}/ui/#/sandboxes/${box.id}/terminal`);
  await shows(page.locator(".xterm-rows"), "user@sandbox");
  const [first] = await shells();
  await owner.ok("PATCH", box.path, { max_cost_cents: 0.06 });
  await shows(page, "paused: budget");
  await press(page, `Resume ${box.id}`);
  await answer(page, "Resume", { "New cap, in cents": "5" });
  await shows(page.locator(".xterm-rows"), "user@sandbox");
  await until(
    async () => (await shells()).every(({ process_id }) => process_id !== first.process_id),
    "the first shell to end",
  );
  expect(await shells()).toHaveLength(1);
  await press(page, "Sign out");
  await until(async () => (await shells()).length === 0, "the second shell to end");
});

test("the history is filtered, paged and exported", async () => {
  const api = await namedKey("chatty");
  for (let call = 0; call < 55; call++)
    await api.buy("sandbox-create", {}, { max_cost_cents: 1, intent: `=attempt ${call}` });
  const page = await signedIn();
  await go(page, "History");
  await page.getByLabel("Key", { exact: true }).fill("Chatty ");
  await page.getByLabel("Outcome").selectOption("Refused");
  await page.getByLabel("From (UTC)").fill(new Date(Date.now() - DAY_MS).toJSON().slice(0, 10));
  await press(page, "Filter");
  await press(page, "Show more");
  await shows(page, "=attempt 0");
  expect(await page.locator("tbody tr").count()).toBe(55);
  const lines = String((await saved(page, "Export CSV")).content)
    .trim()
    .split("\r\n");
  expect([lines.length, lines[1].includes("'=attempt 54")]).toEqual([56, true]);
  await page.getByLabel("Key", { exact: true }).fill("nobody");
  await press(page, "Filter");
  await shows(page.getByRole("alert"), "There is no key nobody");
  await page.getByLabel("Key", { exact: true }).fill("evals");
  await page.getByLabel("Outcome").selectOption("Any");
  await press(page, "Filter");
  await shows(page, "print(6 * 7)");
  await expectAccessible(page, "history");
});

test("keys, secrets and what is stored are managed, and services and estimates are shown", async () => {
  const page = await signedIn();
  await go(page, "Keys");
  await press(page, "New key");
  await answer(page, "Create", { Name: "intern", "Monthly limit, in cents": "500" });
  const intern = new Api(server, await page.getByLabel("Copy it now").inputValue());
  await answer(page, "Done");
  await press(page, "Edit intern");
  await answer(page, "Save", { "Daily limit, in cents": "20" });
  await shows(page, "0¢ of 20¢");
  expect((await intern.account()).policy).toMatchObject({
    monthly_limit_cents: 500,
    daily_limit_cents: 20,
    services: ["local"],
  });
  await press(page, "Revoke intern");
  await answer(page, "Revoke");
  await shows(page, "revoked");
  expect(await intern.call("GET", "/account")).toMatchObject({ error: "key_revoked" });
  await expectAccessible(page, "keys");

  await go(page, "Secrets");
  await press(page, "New secret");
  await answer(page, "Store", { Name: "SEARCH_TOKEN", Value: "a value that stays hidden", Hosts: "api.example.com" });
  await shows(page.getByRole("row"), "SEARCH_TOKEN");
  await expectAccessible(page, "secrets");
  await press(page, "Replace SEARCH_TOKEN");
  expect(await page.getByLabel("Value").inputValue()).toBe("");
  await page.keyboard.press("Escape");

  const box = await new Api(server).sandbox();
  await box.api.ok("POST", `${box.path}/snapshot`, { name: "before", files_only: true });
  await go(page, "Storage");
  await press(page, "New volume");
  await answer(page, "Create", { Name: "data", "Size, in MiB": "64" });
  for (const text of ["base:", "Files only", "64 MiB"]) await shows(page, text);
  await expectAccessible(page, "storage");
  for (const name of ["before", "data"]) {
    await press(page, `Delete ${name}`);
    await answer(page, "Delete");
    await page.getByRole("dialog").waitFor({ state: "detached" });
  }
  expect([(await box.api.ok("GET", "/snapshots")).snapshots, (await owner.ok("GET", "/volumes")).volumes]).toEqual([
    [],
    [],
  ]);

  await go(page, "Services");
  await shows(page.getByRole("row").filter({ hasText: "modal" }), "no token");
  await expectAccessible(page, "services");
  await go(page, "Estimate");
  await page.getByLabel("Hours a month").fill("300");
  await press(page, "Compare");
  const { rows } = await owner.ok("POST", "/estimate", { vcpus: 2, memory_gib: 4, hours: 300, cpu_busy: 0.5 });
  await shows(page, `$${rows.at(-1).total_usd.toFixed(2)}`);
  await page.getByRole("img", { name: `The cheapest is ${rows[0].provider}` }).waitFor();
  await expectAccessible(page, "estimate");
});

test("on a narrow screen, a key that is not the owner's sees only its own, until it is revoked", async () => {
  const api = await namedKey("tenant");
  const [mine, theirs] = [await api.create(), await new Api(server).sandbox()];
  onTestFinished(() => owner.ok("DELETE", mine.path));
  const page = await signedIn(api, { viewport: { width: 375, height: 700 } });
  for (const name of PAGES) {
    await go(page, name);
    await page.locator("main .card").first().waitFor();
    if (PAGES.indexOf(name) < 3) await shows(page, mine.id);
    await expectAccessible(page, `narrow-${name.toLowerCase()}`);
    expect(await page.locator("main").textContent()).not.toMatch(
      new RegExp(`${theirs.id}|research|SEARCH_TOKEN|New key`),
    );
  }
  await page.goto(`${server.url}/ui/#/sandboxes/${theirs.id}`);
  await shows(page.getByRole("alert"), "This key has no sandbox");
  await owner.ok("DELETE", "/keys/tenant");
  await shows(page.getByRole("alert"), "has been revoked");
});

test("a server that goes away is reported, and the page carries on when it is back", async () => {
  const page = await signedIn();
  const alerts = page.getByRole("alert");
  // A call that comes as the server stops is refused, and the others get no answer.
  await page.route("**/api/v1/overview?*", (route) => route.fulfill({ status: 503, json: shuttingDown().toBody() }));
  await page.waitForResponse((response) => response.status() === 503);
  await server.signal("SIGTERM");
  await page.waitForEvent("requestfailed");
  await shows(alerts, "The server does not answer");
  expect(await alerts.count()).toBeLessThanOrEqual(1);
  // This page has no timer of its own.
  await Promise.all([
    page.waitForEvent("requestfailed", (call) => call.url().endsWith("/estimate")),
    go(page, "Estimate"),
  ]);
  await server.start();
  await shows(page, "The arithmetic");
  await alerts.first().waitFor({ state: "detached" });
  await shows(page, "Key: owner");
});

test("another site's page, or a name that is rebound to the server, gets nothing", async () => {
  const page = await newPage();
  const { code } = await owner.ok("POST", "/sign-in-links");
  const { token } = await owner.ok("POST", "/sign-ins", { code });
  const rebound = await page.goto(`http://rebound.example.com:${new URL(server.url).port}/ui/`);
  expect([rebound.status(), (await rebound.json()).message]).toEqual([403, expect.stringContaining("ui.hosts")]);
  const statusThere = (path, init) =>
    page.evaluate(async ([url, options]) => (await fetch(url, options)).status, [`/api/v1${path}`, init]);
  const fresh = await owner.ok("POST", "/sign-in-links");
  expect(await statusThere("/sign-ins", { method: "POST", body: JSON.stringify({ code: fresh.code }) })).toBe(403);
  expect(await statusThere("/account", { headers: { authorization: `Bearer ${token}` } })).toBe(403);

  const withToken = (headers) => new Api(server, token).call("GET", "/account", undefined, { headers });
  for (const origin of ["https://example.com", "http://127.0.0.1:1", "null"])
    expect(await withToken({ origin })).toMatchObject({ status: 403 });
  expect(await withToken({ origin: server.url })).toMatchObject({ status: 200 });
  expect(await new Api(server, token).call("POST", "/sign-in-links")).toMatchObject({ status: 403 });
  expect(await owner.call("POST", "/sign-ins", { code: token })).toMatchObject({ status: 401 });

  const { headers } = await fetch(`${server.url}/ui`);
  expect(headers.get("content-security-policy")).toMatch(
    /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
  );
  for (const path of ["..%2fserver.js", "%2e%2e/LICENSES.txt", "index.html"])
    expect((await fetch(`${server.url}/ui/${path}`)).status).toBe(404);
  await owner.ok("POST", "/keys/owner/rotate").then(({ data }) => Object.assign(server, { ownerKey: data.key }));
  expect(await withToken({})).toMatchObject({ status: 401 });
});

/** Real Chromium and Vite, under `localhost` and behind Caddy with the configuration that the docs give. */
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { freePorts } from "../support/ports.ts";
import { useServer } from "../support/server.ts";
import { startCaddy } from "./caddy.ts";
import { certificateFor, install, sandboxWithApp, setting, sh } from "./support.ts";

const DOMAIN = "preview.test";
const [tlsPort, previewPort] = await freePorts(2);
const server = useServer({
  env: {
    CORRAL_PREVIEWS_PORT: `${previewPort}`,
    CORRAL_PREVIEWS_URL: `https://${DOMAIN}:${tlsPort}`,
  },
});
const CHROMIUM_FLAGS = [
  ...["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"],
  ...["--disable-component-update", "--disable-sync", "--no-proxy-server"],
  // Stands for wildcard DNS, and leaves it no other host, by name or by address. It resolves `localhost` itself.
  `--host-resolver-rules=MAP *.${DOMAIN} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE *.localhost`,
];
const VITE_PROJECT = {
  "text.js": 'export const text = "first";',
  "index.html": '<h1></h1><script type="module" src="/main.js"></script>',
  "main.js": `
    import { text } from "./text.js";
    const show = (text) => (document.querySelector("h1").textContent = text);
    show(text);
    import.meta.hot.accept("./text.js", (module) => show(module.text));`,
};

let browser;
let mine;
let theirs;

beforeAll(() => startCaddy({ domain: DOMAIN, tlsPort, previewPort, ...certificateFor(`*.${DOMAIN}`) }));
beforeAll(async () => {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  [browser, mine, theirs] = await Promise.all([
    chromium.launch({ executablePath, args: CHROMIUM_FLAGS }),
    sandboxWithApp(server),
    sandboxWithApp(server),
  ]);
  await install(mine, "vite");
  for (const [path, content] of Object.entries(VITE_PROJECT)) await mine.files.write(`site/${path}`, content);
  await mine.services.start("vite", "node node_modules/vite/bin/vite.js site", { keepAwake: false });
  await sh(mine, "until curl -s localhost:5173; do sleep 0.1; done");
});
afterAll(() => browser?.close());

async function newPage() {
  const context = await browser.newContext({ ignoreHTTPSErrors: true });
  onTestFinished(() => context.close());
  return context.newPage();
}

const SITES = [
  { name: "under localhost", isTls: false },
  { name: "behind wildcard DNS and TLS", isTls: true },
];

describe.each(SITES)("$name", ({ isTls }) => {
  async function linkTo(sandbox, port, path = "/") {
    const { origin, token } = await sandbox.preview(port);
    const own = isTls ? origin : `http://${port}-${sandbox.id}.localhost:${previewPort}`;
    return { origin: own, token, url: `${own}${path}?corral_token=${token}` };
  }

  test("Vite serves a page from a private link, and an edit shows without a reload", async () => {
    const say = (text) => mine.files.write("site/text.js", `export const text = "${text}";`);
    await say("first");
    const page = await newPage();
    const { url, origin } = await linkTo(mine, 5173);
    expect((await page.goto(origin)).status()).toBe(403);
    if (isTls) {
      await page.goto(url);
      expect(await page.textContent("body")).toContain("Blocked request");
      await mine.update({ previewHost: `localhost:\${PORT}` });
      onTestFinished(() => mine.update({ previewHost: null }));
    }
    const connected = page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
    await page.goto(url);
    await connected;
    await expect.poll(() => page.textContent("h1")).toBe("first");
    expect(await page.evaluate("[location.href, document.cookie, document.referrer]")).toEqual([`${origin}/`, "", ""]);

    await page.evaluate("window.sameDocument = true");
    await say("second");
    await expect.poll(() => page.textContent("h1")).toBe("second");
    expect(await page.evaluate("window.sameDocument")).toBe(true);
  });

  test("a private link opens in a frame of another site", async () => {
    const page = await newPage();
    await page.goto(
      `http://3000-${theirs.id}.localhost:${previewPort}/page?corral_token=${(await theirs.preview(3000)).token}`,
    );
    const { url } = await linkTo(mine, 3000, "/page");
    await page.evaluate((src) => document.body.append(Object.assign(document.createElement("iframe"), { src })), url);
    expect(await page.frameLocator("iframe").locator("h1").textContent()).toBe("page");
  });

  test("one sandbox's page can neither use nor replace the cookie of another's", async () => {
    const page = await newPage();
    const [victim, attacker] = await Promise.all([linkTo(mine, 3000, "/page"), linkTo(theirs, 3000, "/page")]);
    const parent = isTls ? DOMAIN : "localhost";
    const reach = ([origin, path]) => {
      const outcome = (target, success) =>
        new Promise((resolve) => {
          target.addEventListener(success, () => resolve(true));
          target.addEventListener("error", () => resolve(false));
        });
      const script = Object.assign(document.createElement("script"), { src: `${origin}/script` });
      return Promise.all([
        fetch(origin + path, { credentials: "include" }).then(
          ({ ok }) => ok,
          () => false,
        ),
        outcome(new WebSocket(`${origin.replace("http", "ws")}/socket`), "open"),
        outcome(document.head.appendChild(script), "load"),
      ]);
    };
    const laxCors = setting(
      `Access-Control-Allow-Origin: ${attacker.origin}`,
      "Access-Control-Allow-Credentials: true",
    );
    await page.goto(victim.url);
    expect(await page.evaluate(reach, [victim.origin, `/?${laxCors}`])).toEqual([true, true, true]);
    await page.goto(attacker.url);
    expect(await page.evaluate(reach, [victim.origin, `/?${laxCors}`])).toEqual([false, false, false]);

    const plant = async ([domain, byServer]) => {
      await fetch(byServer);
      for (const name of ["corral-preview", "__Host-corral-preview", "__Host-session", "by_script"]) {
        // biome-ignore lint/suspicious/noDocumentCookie: this is what a hostile page would do
        document.cookie = `${name}=planted; Domain=${domain}; Path=/; Secure`;
      }
    };
    const byServer = `/?${setting(`Set-Cookie: by_server=planted; Domain=${parent}`, 'Clear-Site-Data: "cookies"')}`;
    await page.evaluate(plant, [parent, byServer]);
    const { headers } = await (await page.goto(victim.origin)).json();
    // The second is what the docs say that only the Public Suffix List can prevent.
    expect(headers.cookie).toBe(isTls ? "by_script=planted" : undefined);
    expect(headers["x-forwarded-proto"]).toBe(isTls ? "https" : "http");
  });
});

test("a dev server falls asleep under an open page, which wakes it by itself", async () => {
  const page = await newPage();
  const connected = () => page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
  const { token } = await mine.preview(5173);
  await Promise.all([connected(), page.goto(`http://5173-${mine.id}.localhost:${previewPort}/?corral_token=${token}`)]);
  const lost = page.waitForEvent("console", (message) => message.text().includes("connection lost"));
  await Promise.all([lost, connected(), mine.update({ autoSleepMs: 1000 })]);
  await expect.poll(() => page.textContent("h1")).toBeTruthy();
});

import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { findPresets } from "../../src/server/network/presets.ts";
import { temporaryFolder } from "../sdk/support.ts";

const IMAGE = {
  "image/usr/share/corral/npm-default": "https://npm.example.com/\n",
  "image/usr/share/corral/pip-default": "https://pip.example.com/simple https://files.example.com\n",
  "image/etc/apt/sources.list": "deb http://apt.example.com/debian trixie main\n",
};

function presetsWith(files, env = {}) {
  const root = temporaryFolder();
  for (const [path, content] of Object.entries({ ...IMAGE, ...files })) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return findPresets({ root, home: join(root, "home"), env }, join(root, "image"), undefined);
}

test("a machine that configures nothing gets the clients' own defaults, and the guest needs no files", () => {
  const { rules, clientFiles, listed } = presetsWith({ "home/.npmrc": "registry=https://npm.example.com" });
  expect(rules).toMatchObject({
    npm: ["npm.example.com:443"],
    pypi: ["pip.example.com:443", "files.example.com:443"],
    apt: ["apt.example.com:80"],
  });
  expect(clientFiles).toEqual({});
  expect(listed).toEqual([...rules.npm, ...rules.pypi, ...rules.apt]);
});

const CONFIGURED = {
  "etc/npmrc": "registry=https://overridden.test\n",
  "home/.npmrc": `; ours\nregistry = "https://me:pw@\${WHERE}/npm/"\n@org:registry=http://localhost:4873\n//x/:_authToken=pw\n`,
  "home/.config/pip/pip.conf":
    "[freeze]\nindex-url = https://no.test\n[global]\nindex_url: https://me:pw@mirror.test/simple\nextra-index-url =\n  http://10.1.1.1:81/a\n  https://b.test/b\n",
  "etc/os-release": "ID=debian\nVERSION_CODENAME=bookworm\n",
  "etc/apt/sources.list": "deb https://me:pw@mirror.test/debian bookworm main\n",
};

test("mirrors replace the defaults, and their logins stay on the host", () => {
  const { rules, clientFiles } = presetsWith(CONFIGURED, { WHERE: "mirror.test" });
  expect(rules).toMatchObject({
    npm: ["mirror.test:443", "host.corral.internal:4873"],
    pypi: ["mirror.test:443", "10.1.1.1:81", "b.test:443"],
    apt: ["mirror.test:443"],
  });
  expect(clientFiles).toMatchObject({
    npm: { "/etc/npmrc": "registry=https://mirror.test/npm/\n@org:registry=http://host.corral.internal:4873/\n" },
    pypi: {
      "/etc/pip.conf": expect.stringMatching(
        /index-url = https:\/\/mirror.test\/simple\n.*trusted-host = 10.1.1.1:81\n/s,
      ),
    },
    apt: { "/etc/apt/sources.list": "deb https://mirror.test/debian trixie main\n" },
  });
  expect(JSON.stringify(clientFiles)).not.toContain("pw");
});

test.each([
  ["with a BOM and CRLF", (text) => `\ufeff${text.replaceAll("\n", " \r\n")}`],
  ["in UTF-16", (text) => Buffer.from(`\ufeff${text}`, "utf16le")],
])("files saved %s read the same", (_, save) => {
  const saved = Object.entries(CONFIGURED).map(([path, text]) => [path, path.startsWith("home") ? save(text) : text]);
  const env = { WHERE: "mirror.test" };
  expect(presetsWith(Object.fromEntries(saved), env)).toEqual(presetsWith(CONFIGURED, env));
});

test("variables win over files", () => {
  const { rules } = presetsWith(CONFIGURED, { NPM_CONFIG_REGISTRY: "https://n.test", PIP_INDEX_URL: "https://p.test" });
  expect([rules.npm[0], rules.pypi[0]]).toEqual(["n.test:443", "p.test:443"]);
});

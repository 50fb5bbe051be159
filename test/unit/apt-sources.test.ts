import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { machineMirrors, parseDeb822, parseOneLine } from "../../src/server/setup/apt-sources.ts";
import { withoutCredentials } from "../../src/server/setup/steps.ts";

const DEBIAN = 'ID=debian\nVERSION_CODENAME="bookworm"\n';
const MAIN = "http://example.com/debian";
const SECURITY = "http://example.com/debian-security";

/** `$ETC` in a file stands for the folder that it is written to. */
function mirrorsOf(files: Record<string, string>) {
  const etc = mkdtempSync(join(tmpdir(), "corral-etc-"));
  onTestFinished(() => rmSync(etc, { recursive: true }));
  for (const [name, text] of Object.entries({ "os-release": DEBIAN, ...files })) {
    mkdirSync(dirname(join(etc, name)), { recursive: true });
    writeFileSync(join(etc, name), text.replaceAll("$ETC", etc));
  }
  return machineMirrors(etc);
}

test("the one-line format, with options, comments and source entries", () => {
  const text = `# deb ${SECURITY} old main\ndeb-src ${MAIN} bookworm main\n deb [ arch=amd64 signed-by=/k.gpg ] ${MAIN}\tbookworm main contrib # ours\r\n`;
  expect(parseOneLine(text)).toEqual([
    { uri: MAIN, suite: "bookworm", components: ["main", "contrib"], signedBy: "/k.gpg" },
  ]);
});

test("the deb822 format, with folded fields, comments and disabled stanzas", () => {
  const text = [
    `Types: deb\nURIs: ${SECURITY}\nSuites: off\nEnabled: no`,
    `Types: deb-src\nURIs: ${SECURITY}\nSuites: sources`,
    `types: deb deb-src\n# URIs: ${SECURITY}\nURIs: ${MAIN}\nSuites: bookworm\n bookworm-updates\nComponents: main`,
  ].join("\n\n");
  expect(parseDeb822(text)).toEqual([
    { uri: MAIN, suite: "bookworm", components: ["main"] },
    { uri: MAIN, suite: "bookworm-updates", components: ["main"] },
  ]);
});

test("Debian's own mirrors are picked out from discs and vendors' repositories", () => {
  const stanza = (uri: string, suite: string) =>
    `Types: deb\nURIs: ${uri}\nSuites: ${suite}\nComponents: main\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n`;
  expect(
    mirrorsOf({
      "apt/sources.list":
        "deb cdrom:[Debian]/ bookworm main\ndeb [signed-by=/v.gpg] http://example.com/v bookworm main",
      "apt/sources.list.d/a-vendor.list": "deb http://example.com/vendor bookworm main",
      "apt/sources.list.d/debian.list.bak": "deb http://example.com/old bookworm main",
      "apt/sources.list.d/office.sources": stanza(SECURITY, "bookworm-security") + stanza(MAIN, "bookworm"),
    }),
  ).toEqual({ main: MAIN, security: SECURITY });
});

test("a cloud image's mirror list is followed", () => {
  expect(
    mirrorsOf({
      "apt/sources.list": "deb mirror+file://$ETC/apt/mirrors/debian.list bookworm main",
      "apt/mirrors/debian.list": `# nearest first\n${MAIN}\tpriority:1\n`,
    }),
  ).toEqual({ main: MAIN });
});

test("Ubuntu, or Debian without sources, has no mirror to offer", () => {
  const ubuntu = { "os-release": "ID=ubuntu\nVERSION_CODENAME=jammy", "apt/sources.list": `deb ${MAIN} jammy main` };
  expect(mirrorsOf(ubuntu)).toBeUndefined();
  expect(mirrorsOf({})).toBeUndefined();
});

test("a mirror's password is kept out of messages", () => {
  expect(withoutCredentials("Err:1 http://me:p@ss@example.com/debian by a@b")).toBe(`Err:1 ${MAIN} by a@b`);
});

import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";

export interface AptSource {
  uri: string;
  suite: string;
  components: string[];
  signedBy: string | undefined;
}

export interface Mirrors {
  main: string;
  security: string | undefined;
}

const words = (text = "") => text.split(/\s+/).filter(Boolean);

/** The `deb [options] URI SUITE COMPONENT...` format of `*.list`. */
export function parseOneLine(text: string): AptSource[] {
  return text.split("\n").flatMap((line) => {
    const match = /^\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)(.*)/.exec(line.replace(/#.*/, ""));
    if (!match) return [];
    const [, options = "", uri = "", suite = "", components] = match;
    return [{ uri, suite, components: words(components), signedBy: /signed-by="?([^\s"]+)/.exec(options)?.[1] }];
  });
}

/** The `Field: value` stanzas of `*.sources`. */
export function parseDeb822(text: string): AptSource[] {
  const stanzas = text.replace(/^#.*\n?/gm, "").split(/\n\s*\n/);
  return stanzas.flatMap((stanza) => {
    const unfolded = stanza.replace(/\r?\n[ \t]+/g, " ");
    const field = (name: string) => words(new RegExp(`^${name}:(.*)`, "im").exec(unfolded)?.[1]);
    if (!field("Types").includes("deb") || /^(no|false)$/i.test(field("Enabled")[0] ?? "")) return [];
    const rest = { components: field("Components"), signedBy: field("Signed-By")[0] };
    return field("URIs").flatMap((uri) => field("Suites").map((suite) => ({ uri, suite, ...rest })));
  });
}

export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

export function readOsRelease(etcDir = "/etc"): Record<string, string | undefined> {
  const pairs = readOrEmpty(join(etcDir, "os-release")).matchAll(/^(\w+)="?([^"\n]*)/gm);
  return Object.fromEntries([...pairs].map(([, key, value]) => [key, value]));
}

/** Debian's cloud images name a file that lists the mirrors. */
function resolveMirrorList(uri: string): string {
  const path = /^mirror\+file:\/*(\/.*)/.exec(uri)?.[1];
  return path ? (/^https?:\S+/m.exec(readOrEmpty(path))?.[0] ?? "") : uri;
}

function sourceFiles(aptDir: string): string[] {
  const folder = join(aptDir, "sources.list.d");
  try {
    const names = readdirSync(folder).filter((name) => /\.(list|sources)$/.test(name));
    return [join(aptDir, "sources.list"), ...names.sort().map((name) => join(folder, name))];
  } catch {
    return [join(aptDir, "sources.list")];
  }
}

/** The Debian mirrors that this machine's apt uses. There are none on another distribution. */
export function machineMirrors(etcDir = "/etc"): Mirrors | undefined {
  const { ID, VERSION_CODENAME } = readOsRelease(etcDir);
  if (ID !== "debian") return undefined;
  // Vendors' repositories also call themselves "bookworm main", but bring their own key or their own file.
  const sources = sourceFiles(join(etcDir, "apt"))
    .flatMap((path) => {
      const stockFile = /^(sources|debian)\./.test(basename(path));
      const parse = path.endsWith(".sources") ? parseDeb822 : parseOneLine;
      return parse(readOrEmpty(path)).filter(({ signedBy }) => signedBy?.includes("debian-archive") ?? stockFile);
    })
    .map((source) => ({ ...source, uri: resolveMirrorList(source.uri) }))
    .filter(({ uri, components }) => /^https?:/.test(uri) && components.includes("main"));
  const releases = [VERSION_CODENAME, "stable", "oldstable", "testing", "unstable", "sid"];
  const main = sources.find(({ suite }) => releases.includes(suite))?.uri;
  return main ? { main, security: sources.find(({ suite }) => suite.endsWith("-security"))?.uri } : undefined;
}

/** The presets: where this machine's package clients go, and the files that send a guest's clients there too. */
import { join } from "node:path";
import type { Preset } from "../../contract/network.ts";
import { parseAddress, RuleError, ruleForUrl } from "../../contract/rules.ts";
import { HOST_ALIAS } from "../../gate/addresses.ts";
import type { PresetRules } from "../../gate/policy.ts";
import type { ClientFiles } from "../../worker/settings.ts";
import { machineMirrors, parseOneLine } from "../setup/apt-sources.ts";
import { SUITE, sourcesList } from "../setup/debian.ts";
import { type Account, readNpmSettings, readPipSettings, readText } from "./client-config.ts";

const GITHUB = ["github.com:443", "*.github.com:443", "*.githubusercontent.com:443", "github.com:22", "github.com:80"];

export interface Presets {
  rules: PresetRules;
  /** The mirrors, which may be reached though their addresses are not public. */
  listed: string[];
  clientFiles: ClientFiles;
}

interface Client {
  urls: URL[];
  /** Empty where the guest's client goes there by itself. */
  files: Record<string, string>;
}

function isLoopback({ hostname }: URL): boolean {
  return hostname === "localhost" || parseAddress(hostname.replace(/^\[|\]$/g, ""))?.range() === "loopback";
}

/** As a guest must write them. Credentials stay on the host. */
function guestUrls(text = ""): URL[] {
  return text.split(/\s+/).flatMap((word) => {
    if (!/^https?:/i.test(word) || !URL.canParse(word)) return [];
    const url = Object.assign(new URL(word), { username: "", password: "" });
    try {
      ruleForUrl(url);
    } catch (error) {
      if (error instanceof RuleError) return [];
      throw error;
    }
    return [isLoopback(url) ? Object.assign(url, { hostname: HOST_ALIAS }) : url];
  });
}

const isSame = (a: URL | undefined, b: URL | undefined) => `${a}`.replace(/\/$/, "") === `${b}`.replace(/\/$/, "");

function npm(account: Account, imageDir: string): Client {
  const settings = readNpmSettings(account);
  const [usual] = guestUrls(readText(join(imageDir, "usr/share/corral/npm-default")));
  const registries = [...settings]
    .filter(([key]) => /^(@[\w.-]+:)?registry$/.test(key))
    .flatMap(([key, value]) => guestUrls(value).map((url) => ({ key, url })));
  const text = registries.flatMap(({ key, url }) =>
    key === "registry" && isSame(url, usual) ? [] : `${key}=${url}\n`,
  );
  const hasOwn = registries.some(({ key }) => key === "registry");
  // The second file is for a Node that is installed under /usr/local.
  const paths = text.length > 0 ? ["/etc/npmrc", "/usr/local/etc/npmrc"] : [];
  return {
    urls: [...registries.map(({ url }) => url), ...(usual && !hasOwn ? [usual] : [])],
    files: Object.fromEntries(paths.map((path) => [path, text.join("")])),
  };
}

function pypi(account: Account, imageDir: string): Client {
  const settings = readPipSettings(account);
  const [usual, ...usualFileHosts] = guestUrls(readText(join(imageDir, "usr/share/corral/pip-default")));
  const [index = usual] = guestUrls(settings.get("index-url"));
  const extra = guestUrls(settings.get("extra-index-url"));
  const indexes = [...(index ? [index] : []), ...extra];
  const urls = [...indexes, ...(indexes.some((url) => url.host === usual?.host) ? usualFileHosts : [])];
  if (isSame(index, usual) && extra.length === 0) return { urls, files: {} };

  const trusted = settings.get("trusted-host")?.split(/\s+/) ?? [];
  const isTrusted = (url: URL) =>
    url.protocol === "http:" || trusted.includes(url.host) || trusted.includes(url.hostname);
  const insecure = indexes.filter(isTrusted).map(({ host }) => host);
  const pip = { "index-url": `${index}`, "extra-index-url": extra.join(" "), "trusted-host": insecure.join(" ") };
  const lines = Object.entries(pip).flatMap(([key, value]) => (value ? `${key} = ${value}\n` : []));
  const uv = `index-url = ${JSON.stringify(index)}\nextra-index-url = ${JSON.stringify(extra)}\n`;
  return { urls, files: { "/etc/pip.conf": `[global]\n${lines.join("")}`, "/etc/uv/uv.toml": uv } };
}

/** On another distribution the machine has no Debian mirror, and the image's own stands. */
function apt(account: Account, imageDir: string, configured: string | undefined): Client {
  const path = "/etc/apt/sources.list";
  const inImage = readText(join(imageDir, path));
  const mirrors = configured ? { main: configured, security: undefined } : machineMirrors(join(account.root, "etc"));
  const [main, security] = guestUrls(`${mirrors?.main} ${mirrors?.security}`).map(String);
  const text = main ? sourcesList({ main, security }, SUITE) : inImage;
  const urls = parseOneLine(text).flatMap(({ uri }) => guestUrls(uri));
  return { urls, files: text === inImage ? {} : { [path]: text } };
}

export function findPresets(account: Account, imageDir: string, debianMirror: string | undefined): Presets {
  const clients = {
    npm: npm(account, imageDir),
    pypi: pypi(account, imageDir),
    apt: apt(account, imageDir, debianMirror),
  };
  const rulesOf = ({ urls }: Client) => [...new Set(urls.map(ruleForUrl))];
  const rules = { npm: rulesOf(clients.npm), pypi: rulesOf(clients.pypi), apt: rulesOf(clients.apt) };
  const withFiles = Object.entries(clients).filter(([, { files }]) => Object.keys(files).length > 0);
  return {
    rules: { ...rules, github: GITHUB },
    listed: Object.values(rules).flat(),
    clientFiles: Object.fromEntries(withFiles.map(([preset, { files }]) => [preset as Preset, files])),
  };
}

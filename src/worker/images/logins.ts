/** The operator's logins, from a file in the form of Docker's `config.json`. */
import { readFileSync } from "node:fs";
import { z } from "zod";
import { CorralError } from "../../contract/errors.ts";
import type { Login } from "../../contract/images.ts";
import { ruleForUrl } from "../../contract/rules.ts";

const AuthFile = z.object({ auths: z.record(z.string(), z.object({ auth: z.string().optional() })) });
const HUB_HOSTS = ["registry-1.docker.io:443", "auth.docker.io:443"];

function hostsOf(entry: string): string[] {
  const url = new URL(entry.includes("://") ? entry : `https://${entry}`);
  return /^(index\.|registry-1\.)?docker\.io$/.test(url.host) ? HUB_HOSTS : [ruleForUrl(url)];
}

/** Entries with the same password make one login, which is how a registry's token service is named. */
export function readLogins(path: string | undefined): Login[] {
  if (!path) return [];
  try {
    const hosts = new Map<string, string[]>();
    for (const [entry, { auth }] of Object.entries(AuthFile.parse(JSON.parse(readFileSync(path, "utf8"))).auths)) {
      if (auth) hosts.set(auth, [...(hosts.get(auth) ?? []), ...hostsOf(entry)]);
    }
    return [...hosts].map(([auth, rules]) => ({ value: Buffer.from(auth, "base64").toString(), hosts: rules }));
  } catch {
    // The cause may quote the file.
    const message = "The server's images.auth_file cannot be read as Docker's config.json. Ask its operator to fix it.";
    throw new CorralError("invalid_config", message);
  }
}

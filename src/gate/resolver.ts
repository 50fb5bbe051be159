/**
 * The host's own lookups: its hosts file, then DNS. `getaddrinfo` is avoided because it runs on two shared threads,
 * which one sandbox could fill with slow names, and because its search domains look up names that no rule allowed.
 */
import { Resolver as DnsClient } from "node:dns/promises";
import { readFileSync, statSync } from "node:fs";
import { LRUCache } from "lru-cache";
import { HOST_ALIAS } from "./addresses.ts";

const HOSTS_FILE = "/etc/hosts";
const RESOLVER_FILE = "/etc/resolv.conf";
const TTL_S = { least: 1, most: 60, missing: 5 };
const PER_FAMILY = 3;

/** Makes `read` again whenever the file has changed, as it does when a laptop changes network. */
function following<Value>(path: string, read: () => Value): () => Value {
  let known: { changedMs: number | undefined; value: Value } | undefined;
  return () => {
    const changedMs = statSync(path, { throwIfNoEntry: false })?.ctimeMs;
    if (!known || known.changedMs !== changedMs) known = { changedMs, value: read() };
    return known.value;
  };
}

function readHosts(): Map<string, string[]> {
  const hosts = new Map([[HOST_ALIAS, ["127.0.0.1"]]]);
  const text = statSync(HOSTS_FILE, { throwIfNoEntry: false }) ? readFileSync(HOSTS_FILE, "utf8") : "";
  for (const line of text.toLowerCase().split("\n")) {
    const [address = "", ...names] = line.replace(/#.*/, "").trim().split(/\s+/);
    for (const name of names) hosts.set(name, [...(hosts.get(name) ?? []), address]);
  }
  return hosts;
}

export const isMissing = (error: unknown): boolean =>
  ["ENOTFOUND", "ENODATA"].includes((error as NodeJS.ErrnoException).code ?? "");

export class Resolver {
  readonly dns = following(RESOLVER_FILE, () => new DnsClient({ timeout: 1500, tries: 2 }));
  readonly #hosts = following(HOSTS_FILE, readHosts);
  /** A failure is kept for a while too: behind a proxy, every lookup may time out. */
  readonly #answers = new LRUCache<string, string[] | Error>({
    max: 10_000,
    ignoreFetchAbort: true,
    fetchMethod: async (name, _stale, { options }) => {
      const [answer, ttlS] = await this.#ask(name);
      options.ttl = Math.min(Math.max(ttlS, TTL_S.least), TTL_S.most) * 1000;
      return answer;
    },
  });

  /** IPv4 first. Empty if the name does not exist; an error if that cannot be told. */
  async addressesOf(name: string): Promise<string[] | Error> {
    return this.#hosts().get(name) ?? (await this.#answers.fetch(name)) ?? [];
  }

  async #ask(name: string): Promise<[string[] | Error, ttlS: number]> {
    const dns = this.dns();
    const results = await Promise.allSettled([dns.resolve4(name, { ttl: true }), dns.resolve6(name, { ttl: true })]);
    const records = results.flatMap((result) =>
      result.status === "fulfilled" ? result.value.slice(0, PER_FAMILY) : [],
    );
    if (records.length > 0) return [records.map(({ address }) => address), Math.min(...records.map(({ ttl }) => ttl))];
    const failure = results.find((result) => result.status === "rejected" && !isMissing(result.reason));
    return [failure?.status === "rejected" ? failure.reason : [], TTL_S.missing];
  }
}

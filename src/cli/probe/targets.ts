import { CorralError } from "../../contract/errors.ts";
import type { Target } from "./observe.ts";

const MAX_TARGETS = 32;
const DEFAULT_PORTS: Record<string, number> = { "http:": 80, "https:": 443, "ws:": 80, "wss:": 443, "ssh:": 22 };
const HOST_AND_PORT = /^[^/@?#\s]+:\d+$/;
const HOST = /^([\w.-]+|\[[\da-f:.]+\])$/;

export const targetName = ({ host, port }: Target): string => `${host.includes(":") ? `[${host}]` : host}:${port}`;

function parseTarget(text: string): Target | undefined {
  const address = HOST_AND_PORT.test(text) ? `tcp://${text}` : text;
  if (!address.includes("://") || !URL.canParse(address)) return undefined;
  const url = new URL(address);
  const port = url.port === "" ? DEFAULT_PORTS[url.protocol] : Number(url.port);
  const host = url.hostname.toLowerCase();
  return port && HOST.test(host) ? { host: host.replace(/^\[|\]$/g, ""), port } : undefined;
}

/** Keeps only each host and port, since the rest of a URL may hold a password or a token. */
export function parseTargets(texts: string[]): Target[] {
  const targets = new Map<string, Target>();
  for (const [index, text] of texts.entries()) {
    const target = parseTarget(text);
    if (!target) {
      const which = /[/@?#]/.test(text) ? `number ${index + 1}` : `'${text}'`;
      const advice = "Give HOST:PORT or a URL, such as example.com:443 or https://example.com.";
      throw new CorralError("invalid_request", `--target ${which} needs a host and a port from 1 to 65535. ${advice}`);
    }
    targets.set(targetName(target), target);
  }
  if (targets.size > MAX_TARGETS) {
    throw new CorralError("invalid_request", `Give at most ${MAX_TARGETS} targets, and probe the rest in another run.`);
  }
  return [...targets.values()];
}

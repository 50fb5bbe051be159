/** A company's upstream HTTP proxy. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { unescape as decode } from "node:querystring";
import { connect as connectTls, type SecureContext } from "node:tls";
import { covers, parseAddress, parseRule, type Rule } from "../contract/rules.ts";
import { HOST_ALIAS } from "./addresses.ts";
import type { Target } from "./policy.ts";

export const HTTP_PORT = 80;
export const KEEP_ALIVE_MS = 60_000;

export interface ProxySettings {
  /** For port 80, and for every other. */
  http: URL | undefined;
  https: URL | undefined;
  /** As in NO_PROXY. */
  exceptions: string;
}

/** As curl reads them, a name covers its subdomains too. Entries that mean nothing are skipped, as clients do. */
function parseExceptions(text: string): Rule[] {
  return text.split(/[\s,]+/).flatMap((entry) => {
    try {
      const rule = parseRule(entry.replace(/^\*?\./, ""));
      return rule.kind === "name" ? [rule, parseRule(`*.${rule.text}`)] : [rule];
    } catch {
      return [];
    }
  });
}

/** Returns a function that gives the proxy for a target, if it has one. */
export function proxyChooser(settings: ProxySettings): (target: Target) => URL | undefined {
  const exceptions = parseExceptions(`${settings.exceptions},${HOST_ALIAS}`);
  return ({ host, port }) => {
    if (exceptions.some((rule) => covers(rule, host, port))) return undefined;
    return port === HTTP_PORT ? settings.http : settings.https;
  };
}

export function proxyHeaders({ username, password }: URL): Record<string, string> {
  if (!username) return {};
  const credentials = Buffer.from(`${decode(username)}:${decode(password)}`);
  return { "proxy-authorization": `Basic ${credentials.toString("base64")}` };
}

export async function connectToProxy(proxy: URL, trust: SecureContext, signal: AbortSignal): Promise<Socket> {
  if (!/^https?:$/.test(proxy.protocol)) throw new Error(`a ${proxy.protocol} proxy is not supported; use an HTTP one`);
  const isSecure = proxy.protocol === "https:";
  const host = `${parseAddress(proxy.hostname.slice(1, -1)) ?? proxy.hostname}`;
  const options = { host, port: Number(proxy.port || (isSecure ? 443 : HTTP_PORT)), allowHalfOpen: true };
  const socket = isSecure
    ? connectTls({
        ...options,
        secureContext: trust,
        rejectUnauthorized: true,
        servername: isIP(host) ? undefined : host,
      })
    : connect(options);
  try {
    await once(socket, isSecure ? "secureConnect" : "connect", { signal });
    return socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
  } catch (cause) {
    socket.on("error", () => {}).destroy();
    throw new Error(`the upstream proxy cannot be reached: ${(cause as NodeJS.ErrnoException).code}`, { cause });
  }
}

/** Turns a connection to the proxy into one to the target. */
export async function tunnel(socket: Socket, proxy: URL, { host, port }: Target, signal: AbortSignal): Promise<Socket> {
  const path = `${host}:${port}`;
  const headers = { host: path, ...proxyHeaders(proxy) };
  const asking = request({ method: "CONNECT", path, headers, createConnection: () => socket }).end();
  try {
    const [reply, , head] = (await once(asking, "connect", { signal })) as [IncomingMessage, Socket, Buffer];
    if (reply.statusCode !== 200) throw new Error(`the upstream proxy answered ${reply.statusCode}`);
    if (head.length > 0) socket.unshift(head);
    return socket;
  } catch (error) {
    asking.on("error", () => {});
    socket.destroy();
    throw error;
  }
}

/** HTTP for a pull. The server dials on a caller's word, so each address passes the checks that a guest's would. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect as connectTls } from "node:tls";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { covers, parseAddress, parseRule, wireName } from "../../contract/rules.ts";
import type { Dialer } from "../../gate/dialer.ts";
import type { Policy, Target } from "../../gate/policy.ts";
import { Refused } from "../../gate/refusals.ts";

const SILENCE_MS = 60_000;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];

export const pullFailure = (fault: string, cause?: unknown): CorralError =>
  new CorralError("image_pull_failed", `Cannot pull the image: ${fault}`, { cause });

function targetOf({ hostname, port, protocol }: URL): Target {
  const host = parseAddress(hostname.replace(/^\[|\]$/g, "")) ?? wireName(hostname);
  if (!host) throw pullFailure("its registry, or an address that it gave, is not a host. Check the name.");
  return { host, port: Number(port || (protocol === "https:" ? 443 : 80)) };
}

export function isAmong(rules: string[], url: URL): boolean {
  const { host, port } = targetOf(url);
  return rules.some((rule) => covers(parseRule(rule), host, port));
}

export class Fetcher {
  constructor(
    readonly dialer: Dialer,
    readonly policy: Policy,
    /** Rules for the hosts that may be spoken to without TLS. */
    readonly plainHttp: string[],
    readonly signal: AbortSignal,
  ) {}

  /** Follows redirects. `authorization` goes to the first origin only. Also returns who answered. */
  async get(first: URL, accept: string, authorization?: string): Promise<[IncomingMessage, URL]> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const reply = await this.#ask(url, {
        accept,
        ...(authorization && url.origin === first.origin && { authorization }),
      });
      const { location } = reply.headers;
      if (!REDIRECTS.includes(reply.statusCode ?? 0) || !location) return [reply, url];
      reply.destroy();
      if (!URL.canParse(location, url.href)) break;
      url = new URL(location, url);
    }
    throw pullFailure(`the redirects of ${first.host} lead nowhere. Tell its operator.`);
  }

  async #ask(url: URL, headers: Record<string, string>): Promise<IncomingMessage> {
    const { dialer, policy, signal } = this;
    const isSecure = url.protocol === "https:";
    if (!isSecure && !(url.protocol === "http:" && isAmong(this.plainHttp, url))) {
      throw pullFailure(`${url.host} is not served over HTTPS. The operator can list it in images.plain_http.`);
    }
    const target = targetOf(url);
    if (policy.judge(target.host, target.port) instanceof Refused) {
      const message = `The pull needs ${url.host}, which this key's network does not allow. Ask the owner to change the key.`;
      throw new CorralError("network_not_allowed", message);
    }
    try {
      const plain = await dialer.dial(await dialer.route(target, policy), signal);
      const servername = typeof target.host === "string" ? target.host : undefined;
      const checks = { host: `${target.host}`, servername, rejectUnauthorized: true };
      const socket = isSecure ? connectTls({ socket: plain, secureContext: dialer.trust(), ...checks }) : plain;
      socket.setTimeout(SILENCE_MS, () => socket.destroy(new Error(`silent for ${SILENCE_MS / 1000} s`)));
      const asking = request({
        ...{ path: url.pathname + url.search, signal, createConnection: () => socket },
        headers: { host: url.host, "user-agent": "corral", ...headers },
      });
      // Later failures reach whoever reads the reply.
      asking.on("error", () => {}).once("close", () => socket.destroy());
      const closed = once(asking, "close").then(() => Promise.reject(new Error("it closed the connection")));
      const [reply] = await Promise.race([once(asking.end(), "response"), closed]);
      return reply.on("error", () => {});
    } catch (error) {
      if (error instanceof Refused) {
        throw new CorralError("network_not_allowed", `The pull may not reach ${url.host}. ${error.message}`);
      }
      throw pullFailure(`${url.host} cannot be reached (${messageOf(error)}). Check the name, or try again.`, error);
    }
  }
}

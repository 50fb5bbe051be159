/** Who may reach a sandbox's ports from outside, and at what address. */

import type { Duplex } from "node:stream";
import { type Key, readKey, stateOf } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { LIMITS } from "../contract/limits.ts";
import {
  LOCAL_DOMAIN,
  PREVIEW_HEADERS,
  PREVIEW_TOKEN_PARAMETER,
  type Preview,
  type PreviewSettings,
  type PreviewSite,
} from "../contract/previews.ts";
import { findSandbox, previewsOf, type Sandbox } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { ownSandbox, requireLive, requireRunning, whyPaused } from "./lookup.ts";
import { keepPace, requirePolicy } from "./path.ts";
import { whileAwake } from "./pausing.ts";
import { mayPublish } from "./policy.ts";
import { Tally } from "./tally.ts";
import { isSameSecret, type Tokens } from "./tokens.ts";

const PORT_TOKEN = /^([0-9a-z]{1,10})-[0-9a-f]{40}$/;
const NO_EXPIRY = 0;
/** Visitors must not take the places that the sandbox's own caller needs. */
const MAX_CONNECTIONS = LIMITS.portConnections - 32;

export interface Visit {
  sandboxId: string;
  port: number;
  /** One of them must open the port, unless it is public: its own token, or the sandbox's `traffic` token. */
  tokens: string[];
}

/** A visit that has been let in. It is given this one port and no key. */
export interface Pass {
  /** The first of the visit's tokens that opens the port, if any does. */
  token: string | undefined;
  settings: PreviewSettings;
  /** Wakes the sandbox if it is asleep, and keeps it awake during `work`. Fails if it is paused or has ended. */
  whileAwake<Result>(work: () => Promise<Result>): Promise<Result>;
  connect(signal: AbortSignal): Promise<Duplex>;
}

/** The key may have been narrowed since the port was made public. */
function isPublic(sandbox: Sandbox, key: Key, port: number): boolean {
  const { public_ports } = previewsOf(sandbox);
  return (public_ports === "all" || public_ports.includes(port)) && mayPublish(key);
}

export class Previews {
  /** Set by the server once it listens. */
  site: PreviewSite = { url: `http://${LOCAL_DOMAIN}`, directPort: null };
  readonly #context: Context;
  readonly #tokens: Tokens;
  /** By sandbox. */
  readonly #connections = new Tally();

  constructor(context: Context, tokens: Tokens) {
    this.#context = context;
    this.#tokens = tokens;
  }

  mayPublish(key: Key): boolean {
    return mayPublish(key);
  }

  /** Wakes nothing, and does not look whether anything listens. */
  async describe(caller: Key, sandboxId: string, port: number, lifetimeMs?: number): Promise<Preview> {
    const context = this.#context;
    await keepPace(context, caller);
    const sandbox = requireLive(context, await ownSandbox(context, caller, sandboxId));
    const key = await readKey(context.store.db, "id", sandbox.key_id);
    const expiresAtMs = lifetimeMs === undefined ? NO_EXPIRY : context.nowMs() + lifetimeMs;
    const token = this.#portToken(this.#tokens.of(key, sandboxId, "traffic"), port, expiresAtMs);
    const { protocol, host } = new URL(this.site.url);
    const origin = `${protocol}//${port}-${sandboxId}.${host}`;
    const isOpen = isPublic(sandbox, key, port);
    return {
      url: isOpen ? `${origin}/` : `${origin}/?${PREVIEW_TOKEN_PARAMETER}=${token}`,
      ...{ origin, public: isOpen, token },
      expires_at: expiresAtMs === NO_EXPIRY ? null : new Date(expiresAtMs).toISOString(),
      headers: {
        [PREVIEW_HEADERS.sandboxId]: sandboxId,
        [PREVIEW_HEADERS.port]: `${port}`,
        [PREVIEW_HEADERS.token]: token,
      },
      direct_port: this.site.directPort,
    };
  }

  /** Visits are outside the key's rate and its history, or strangers could use up the one and fill the other. */
  async admit({ sandboxId, port, tokens }: Visit): Promise<Pass> {
    const context = this.#context;
    const unknown = () => new CorralError("sandbox_not_found", "Check its id.");
    const sandbox = await findSandbox(context.store.db, sandboxId);
    if (!sandbox) throw unknown();
    const key = await readKey(context.store.db, "id", sandbox.key_id);
    const traffic = this.#tokens.of(key, sandboxId, "traffic");
    const token = tokens.find((each) => this.#opens(each, traffic, port));
    if (token === undefined && !isPublic(sandbox, key, port)) {
      if (sandbox.state === "ended") throw unknown();
      const fault = tokens.length > 0 ? "The token is not this port's, or has expired" : "This preview is private";
      const message = `${fault}. Open the link that \`corral preview ${sandboxId} ${port}\` prints, or send its token as Corral-Preview-Token.`;
      throw new CorralError("forbidden", message);
    }
    const standing = stateOf(key, context.nowMs());
    if (standing !== "active") throw new CorralError("sandbox_paused", whyPaused(sandboxId, `key_${standing}`));
    requirePolicy(context, key, sandbox);
    return {
      token,
      settings: previewsOf(sandbox),
      whileAwake: async (work) => whileAwake(context, requireRunning(context, sandbox), work),
      connect: (signal) => this.#connect(sandbox, port, signal),
    };
  }

  async #connect({ id, service }: Sandbox, port: number, signal: AbortSignal): Promise<Duplex> {
    if (this.#connections.of(id) >= MAX_CONNECTIONS) {
      const message = `The sandbox's previews already have ${MAX_CONNECTIONS} connections. Try again when some have closed.`;
      throw new CorralError("too_many_operations", message);
    }
    const place = this.#connections.add(id);
    try {
      const stream = await serviceOf(this.#context, service).provider.computer(id).ports.connect(port, signal);
      return stream.once("close", () => place[Symbol.dispose]());
    } catch (error) {
      place[Symbol.dispose]();
      throw error;
    }
  }

  #opens(token: string, traffic: string, port: number): boolean {
    const expiry = PORT_TOKEN.exec(token)?.[1];
    if (expiry === undefined) return isSameSecret(token, traffic);
    const expiresAtMs = Number.parseInt(expiry, 36);
    const isCurrent = expiresAtMs === NO_EXPIRY || this.#context.nowMs() < expiresAtMs;
    return isCurrent && isSameSecret(token, this.#portToken(traffic, port, expiresAtMs));
  }

  /** A link gets passed around, so its token opens one port, where the `traffic` token opens them all. */
  #portToken(traffic: string, port: number, expiresAtMs: number): string {
    return `${expiresAtMs.toString(36)}-${this.#context.vault.sign(`port ${port} ${expiresAtMs} ${traffic}`)}`;
  }
}

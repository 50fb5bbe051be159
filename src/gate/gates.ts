/** The gates of one machine. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createSecureContext, type SecureContext } from "node:tls";
import type { ConnectionReport } from "../contract/network.ts";
import { Audit } from "./audit.ts";
import { Dialer } from "./dialer.ts";
import { type Commons, Gate } from "./gate.ts";
import { Guard } from "./guard.ts";
import { AUTHORITY_FILE, Authority } from "./intercept/authority.ts";
import type { PresetRules } from "./policy.ts";
import type { ProxySettings } from "./proxy.ts";
import { Resolver } from "./resolver.ts";

export const STAND_INS_FILE = "stand-ins";
/** The share of the server's file descriptors that connections may take, at two each. */
const DESCRIPTOR_SHARE = 0.6;
/** Once half of the machine's places are taken, the rest are kept for sandboxes with fewer than this. */
const MODEST_CONNECTIONS = 16;

export interface GateSettings {
  /** Rules for what may be reached though it is not public: the operator's, and the mirrors. */
  listed: string[];
  presets: PresetRules;
  proxies: ProxySettings;
  /** The authorities that the host trusts, in PEM. */
  trusted: string[];
  /** For each sandbox. */
  maxConnections: number;
}

function descriptorLimit(): number {
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? 1024);
}

export class Gates implements Commons {
  readonly dialer: Dialer;
  readonly presets: PresetRules;
  readonly #maxConnections: number;
  readonly #places = Math.floor((descriptorLimit() * DESCRIPTOR_SHARE) / 2);
  readonly #active = new Set<Audit>();
  #taken = 0;

  private constructor(
    readonly authority: Authority,
    { listed, presets, proxies, trusted, maxConnections }: GateSettings,
  ) {
    let trust: SecureContext | undefined;
    const loadTrust = () => (trust ??= createSecureContext({ ca: trusted }));
    this.dialer = new Dialer(new Resolver(), new Guard(listed), loadTrust, proxies);
    this.presets = presets;
    this.#maxConnections = maxConnections;
  }

  static async start(home: string, settings: GateSettings): Promise<Gates> {
    return new Gates(await Authority.open(join(home, AUTHORITY_FILE)), settings);
  }

  /** Keeps every sandbox from this port on this machine, whatever the operator lists. */
  protect(port: number): void {
    this.dialer.guard.serverPorts.add(port);
  }

  /** `dir` is the sandbox's own folder. */
  open(sandboxId: string, dir: string): Gate {
    return new Gate(this, new Audit(sandboxId, (audit) => this.#active.add(audit)), join(dir, STAND_INS_FILE));
  }

  admit(open: number): (() => void) | undefined {
    const places = open < MODEST_CONNECTIONS ? this.#places : this.#places / 2;
    if (open >= this.#maxConnections || this.#taken >= places) return undefined;
    this.#taken++;
    return () => void this.#taken--;
  }

  /** The entries that are new or have changed since the last call, of ended sandboxes too. */
  collect(): ConnectionReport[] {
    return [...this.#active].flatMap((audit) => {
      if (!audit.hasOpen) this.#active.delete(audit);
      return audit.collect();
    });
  }
}

/** The only place where the server connects to anything for a guest. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import type { SecureContext } from "node:tls";
import { type Address, parseAddress } from "../contract/rules.ts";
import type { Guard } from "./guard.ts";
import type { Policy, Target } from "./policy.ts";
import { connectToProxy, KEEP_ALIVE_MS, type ProxySettings, proxyChooser, tunnel } from "./proxy.ts";
import { Refused, refuse } from "./refusals.ts";
import type { Resolver } from "./resolver.ts";

/** An address that has another after it gets less time. */
const ATTEMPT_MS = 4000;
const LAST_ATTEMPT_MS = 20_000;
/** Names that are never the internet's, though a proxy may well know them. */
const LOCAL_NAME = /^[^.]*$|\.(localhost|local|localdomain|internal|intranet|lan|home|corp)$/;

/** A way to a target that has passed every check. */
export interface Route {
  target: Target;
  /** As they are dialled. Empty if only the proxy can look the name up. */
  addresses: string[];
  proxy: URL | undefined;
}

function attempt(host: string, port: number, limitMs: number, signal: AbortSignal): Promise<Socket> {
  const keepAlive = { keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS };
  const socket = connect({ host, port, allowHalfOpen: true, noDelay: true, ...keepAlive });
  const timer = setTimeout(() => socket.destroy(new Error(`no answer in ${limitMs / 1000} s`)), limitMs);
  return once(socket, "connect", { signal })
    .then(
      () => socket,
      (error: unknown) => {
        socket.destroy();
        throw error;
      },
    )
    .finally(() => clearTimeout(timer));
}

export class Dialer {
  readonly proxyFor: (target: Target) => URL | undefined;

  constructor(
    readonly resolver: Resolver,
    readonly guard: Guard,
    /** The authorities that the host trusts. Loading them is slow, so it waits until they are needed. */
    readonly trust: () => SecureContext,
    proxies: ProxySettings,
  ) {
    this.proxyFor = proxyChooser(proxies);
  }

  /** Looks the target up once, and keeps the addresses that pass. Those very addresses are then dialled. */
  async route(target: Target, policy: Policy): Promise<Route> {
    const { host } = target;
    const proxy = this.proxyFor(target);
    const found = typeof host === "string" ? await this.resolver.addressesOf(host) : [`${host}`];
    const addresses = found instanceof Error ? [] : found;
    if (addresses.length === 0 && !proxy) throw found instanceof Error ? found : new Error("the name has no address");
    const route = { target, addresses, proxy };
    const passed = addresses.filter((address) => !this.#refusalOf(target, address, policy));
    // A proxy picks an address for itself, so there all of them must pass.
    if (!proxy && passed.length > 0) return { ...route, addresses: passed };
    this.recheck(route, policy);
    return route;
  }

  /** Throws if a route is not allowed as things now stand. */
  recheck({ target, addresses }: Route, policy: Policy): void {
    for (const address of addresses) {
      const refusal = this.#refusalOf(target, address, policy);
      if (refusal) throw refusal;
    }
    if (addresses.length > 0) return;
    if (policy.deniesAddresses) throw refuse.unresolved();
    if (LOCAL_NAME.test(`${target.host}`) && !this.guard.lists(target.host, target.port)) throw refuse.nonPublic();
  }

  /** With `toProxyOnly`, a proxied route ends at the proxy, for plain HTTP requests. */
  async dial({ target, addresses, proxy }: Route, signal: AbortSignal, toProxyOnly = false): Promise<Socket> {
    if (proxy) return this.#dialProxy(proxy, toProxyOnly ? undefined : target, signal);
    let failure: unknown;
    for (const [index, address] of addresses.entries()) {
      signal.throwIfAborted();
      try {
        return await attempt(address, target.port, index < addresses.length - 1 ? ATTEMPT_MS : LAST_ATTEMPT_MS, signal);
      } catch (error) {
        failure ??= error;
      }
    }
    throw failure;
  }

  async #dialProxy(proxy: URL, target: Target | undefined, signal: AbortSignal): Promise<Socket> {
    // Inside AbortSignal.any, an AbortSignal.timeout may be collected before it fires.
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), LAST_ATTEMPT_MS);
    const limited = AbortSignal.any([signal, late.signal]);
    try {
      const socket = await connectToProxy(proxy, this.trust(), limited);
      return target ? await tunnel(socket, proxy, target, limited) : socket;
    } catch (error) {
      throw late.signal.aborted ? new Error(`no answer from the upstream proxy in ${LAST_ATTEMPT_MS / 1000} s`) : error;
    } finally {
      clearTimeout(timer);
    }
  }

  #refusalOf(target: Target, text: string, policy: Policy): Refused | undefined {
    const address: Address | undefined = parseAddress(text);
    if (!address) return new Refused("non-public", "The name leads to something that is not an address.");
    return policy.denial(address, target.port) ?? this.guard.refusal(target, address);
  }
}

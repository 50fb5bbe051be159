/** One network rule: a name, a `*.wildcard`, an address or a range, with optional ports. */
import ipaddr from "ipaddr.js";

export type Address = ipaddr.IPv4 | ipaddr.IPv6;

type Hosts =
  | { kind: "any" }
  | { kind: "name"; name: string }
  | { kind: "wildcard"; suffix: string }
  | { kind: "range"; range: [Address, number] };

/** `text` is the rule in its one normal spelling. */
export type Rule = Hosts & { text: string; ports: [first: number, last: number] | undefined };

/** What is wrong with a rule, as the end of a sentence about it. */
export class RuleError extends Error {}

const NAME = /^(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$/;
/** Resolvers and proxies read `2130706433` and `0x7f.1` as addresses. */
const ENDS_IN_A_NUMBER = /(^|\.)(\d+|0x[0-9a-f]*)$/;
const DOTTED_DECIMAL = /^(0|[1-9]\d{0,2})(\.(0|[1-9]\d{0,2})){3}$/;
const NAT64 = ipaddr.parseCIDR("64:ff9b::/96");

/** A name as it travels in DNS and TLS, in lower case with no final dot. Undefined if it is not a name. */
export function wireName(text: string): string | undefined {
  const name = /^[!-~]*$/.test(text) ? text.toLowerCase().replace(/\.$/, "") : "";
  return NAME.test(name) && !ENDS_IN_A_NUMBER.test(name) ? name : undefined;
}

/** An IPv4 address that is written inside an IPv6 one comes back as itself. */
export function parseAddress(text: string): Address | undefined {
  if (DOTTED_DECIMAL.test(text) && ipaddr.IPv4.isValid(text)) return ipaddr.IPv4.parse(text);
  if (!ipaddr.IPv6.isValid(text)) return undefined;
  const address = ipaddr.IPv6.parse(text);
  const holdsIPv4 = address.isIPv4MappedAddress() || address.match(NAT64);
  return holdsIPv4 ? new ipaddr.IPv4(address.toByteArray().slice(12)) : address;
}

function parseName(text: string): string {
  // The URL parser does the international names.
  const isHostOnly = !/[\s/\\?#@%:*]/.test(text) && URL.canParse(`http://${text}`);
  const name = isHostOnly ? wireName(new URL(`http://${text}`).hostname) : undefined;
  if (name) return name;
  if (text.includes("*")) throw new RuleError("may have a * only as its whole first label, as in *.example.com");
  if (/^[\d.]+$|^0x/i.test(text)) throw new RuleError("is not an address. Write four numbers, as in 203.0.113.7");
  throw new RuleError("is not a host. Write one like example.com, *.example.com, 203.0.113.7 or 203.0.113.0/24");
}

function parseRange(addressText: string, prefixText: string | undefined): [Hosts, string] {
  const address = parseAddress(addressText);
  if (!address) throw new RuleError("is not an address or a range. Give a host alone, with no path");
  const writtenBits = addressText.includes(":") ? 128 : 32;
  const bits = address.toByteArray().length * 8;
  const prefix = Number(prefixText ?? writtenBits) - (writtenBits - bits);
  if (!/^\d{1,3}$/.test(prefixText ?? "0") || prefix < 0 || prefix > bits) {
    throw new RuleError(`needs a prefix length from ${writtenBits - bits} to ${writtenBits}`);
  }
  const base = (bits === 32 ? ipaddr.IPv4 : ipaddr.IPv6).networkAddressFromCIDR(`${address}/${prefix}`);
  const text = prefix === bits ? `${base}` : `${base}/${prefix}`;
  return [{ kind: "range", range: [base, prefix] }, text];
}

function parseHosts(text: string): [Hosts, string] {
  if (text === "*") return [{ kind: "any" }, text];
  if (text.startsWith("*.")) {
    const suffix = `.${parseName(text.slice(2))}`;
    return [{ kind: "wildcard", suffix }, `*${suffix}`];
  }
  const [, address = "", prefix] = /^([^/]*)(?:\/(.*))?$/s.exec(text) ?? [];
  if (prefix !== undefined || parseAddress(address)) return parseRange(address, prefix);
  const name = parseName(text);
  return [{ kind: "name", name }, name];
}

function parsePorts(text: string): [[number, number], string] {
  const [, from, to = from] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(text) ?? [];
  const [first, last] = [Number(from), Number(to)];
  if (first >= 1 && first <= last && last <= 65_535)
    return [[first, last], first === last ? `${first}` : `${first}-${last}`];
  throw new RuleError("needs a port from 1 to 65535, or a range of them such as 8000-8100, after its colon");
}

/** Throws a RuleError. Letter case, a final dot, surrounding spaces and international names are normalised. */
export function parseRule(written: string): Rule {
  const text = written.replace(/^[\s\u200b]+|[\s\u200b]+$/g, "");
  if (text === "") throw new RuleError("is empty");
  if (text.includes("://")) throw new RuleError("is a URL. Give only its host, and a port if you like");
  const [, hostsText = text, portsText] =
    /^\[([^\]]*)\](?::(.*))?$/s.exec(text) ?? /^([^:]*):([^:]*)$/.exec(text) ?? [];
  const [hosts, normal] = parseHosts(hostsText);
  if (portsText === undefined) return { ...hosts, text: normal, ports: undefined };
  const [ports, normalPorts] = parsePorts(portsText);
  return { ...hosts, text: `${normal.includes(":") ? `[${normal}]` : normal}:${normalPorts}`, ports };
}

/** The rule for the host and port of a URL. */
export function ruleForUrl({ hostname, port, protocol }: URL): string {
  return parseRule(`${hostname}:${port || ({ "https:": 443, "git:": 9418 }[protocol] ?? 80)}`).text;
}

/** Names are matched by name and addresses by address. With no `port`, it is enough that some port matches. */
export function covers(rule: Rule, host: string | Address, port?: number): boolean {
  if (rule.ports && port !== undefined && (port < rule.ports[0] || port > rule.ports[1])) return false;
  if (rule.kind === "any") return true;
  if (rule.kind === "range") {
    return typeof host !== "string" && host.kind() === rule.range[0].kind() && host.match(rule.range);
  }
  return typeof host === "string" && (rule.kind === "name" ? host === rule.name : host.endsWith(rule.suffix));
}

/** Whether `outer` covers all that `inner` does. */
export function contains(outer: Rule, inner: Rule): boolean {
  const [first, last] = inner.ports ?? [1, 65_535];
  if (outer.ports && (first < outer.ports[0] || last > outer.ports[1])) return false;
  if (outer.kind === "any" || inner.kind === "any") return outer.kind === "any";
  if (inner.kind === "name") return covers(outer, inner.name);
  if (inner.kind === "wildcard") return outer.kind === "wildcard" && inner.suffix.endsWith(outer.suffix);
  return outer.kind === "range" && inner.range[1] >= outer.range[1] && covers(outer, inner.range[0]);
}

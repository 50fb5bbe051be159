import ipaddr from "ipaddr.js";
import type { Address } from "../contract/rules.ts";

const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");
/** Azure serves its machines' configuration from an address that is public on paper. */
const AZURE_FABRIC = "168.63.129.16";

/** Only ordinary internet addresses are public. Link-local ones, where clouds keep their metadata, are not. */
export function isPublic(address: Address): boolean {
  if (address.range() !== "unicast") return false;
  return address.kind() === "ipv6" ? address.match(GLOBAL_IPV6) : address.toString() !== AZURE_FABRIC;
}

/** Every sandbox has the same addresses: its link is private to it, and the listener says which sandbox it is. */
export const GATE_ADDRESS = "100.64.0.1";
export const GUEST_ADDRESS = "100.64.0.2";
export const PREFIX_LENGTH = 30;
export const GATE_MAC = "02:00:00:00:00:01";
export const GUEST_MAC = "02:00:00:00:00:02";

/** Where the guest's init dials the server. */
export const LINK_PORT = 7;
export const DNS_PORT = 53;
/** Where TPROXY delivers every other TCP connection, whatever its destination. */
export const RELAY_ADDRESS = "127.0.0.1";
export const RELAY_PORT = 1;

/** A guest's own `localhost` is itself, so the host's loopback goes by this name. */
export const HOST_ALIAS = "host.corral.internal";

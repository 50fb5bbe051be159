let lastMs = 0;
let sequence = 0;

/** Lower-case letters and digits only, so that an id fits in a host name. Later ids sort after earlier ones. */
export function newId(prefix: string): string {
  const nowMs = Math.max(Date.now(), lastMs);
  sequence = nowMs === lastMs ? sequence + 1 : 0;
  lastMs = nowMs;
  const random = crypto.randomUUID().slice(-10);
  return `${prefix}${nowMs.toString(36).padStart(9, "0")}${sequence.toString(36).padStart(3, "0")}${random}`;
}

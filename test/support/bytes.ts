import { createHash } from "node:crypto";

export const EVERY_BYTE = Uint8Array.from({ length: 256 }, (_, byte) => byte);

export const sha256 = (bytes: Uint8Array | string) => createHash("sha256").update(bytes).digest("hex");

/** What `seq COUNT` prints. */
export const sequence = (count: number) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join("");

/** A command that prints so many million bytes. `head -c` would write them in small pieces, each dear under gVisor. */
export const zeros = (megabytes: number) => `dd if=/dev/zero bs=1MB count=${megabytes} status=none`;

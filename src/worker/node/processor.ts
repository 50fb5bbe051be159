import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { arch } from "node:os";

let processor: string | undefined;

/** A saved program goes on using every instruction that it found when it started. */
export function processorOfThisMachine(): string {
  if (processor) return processor;
  const [, features = ""] = /^(?:flags|Features)\s*:(.*)$/m.exec(readFileSync("/proc/cpuinfo", "utf8")) ?? [];
  const digest = createHash("sha256").update(features.trim().split(/\s+/).sort().join());
  processor = `${arch()}-${digest.digest("hex").slice(0, 12)}`;
  return processor;
}

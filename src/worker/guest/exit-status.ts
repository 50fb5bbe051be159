import { constants } from "node:os";
import type { ExitStatus } from "../../contract/commands.ts";
import type { Offsets } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import { MIB } from "../../contract/units.ts";
import type { Frame } from "../link/frames.ts";

const TIMEOUT_EXIT_CODE = 124;
const SIGNAL_EXIT_BASE = 128;
const SIGNALS = Object.entries(constants.signals);

export function signalNumber(name: string): number {
  const wanted = name.trim().toUpperCase();
  const found = SIGNALS.find(([known, number]) => [known, known.slice(3), String(number)].includes(wanted));
  if (found) return found[1];
  throw new CorralError("invalid_request", `There is no signal ${JSON.stringify(name)}. Use a name such as SIGTERM.`);
}

export const TIMED_OUT: ExitStatus = {
  exit_code: TIMEOUT_EXIT_CODE,
  signal: "SIGKILL",
  timed_out: true,
  reason: "timeout",
  message: "The command ran past its timeout and was killed, with all that it started. Raise timeout_ms to allow more.",
};

export const ABANDONED: ExitStatus = {
  exit_code: SIGNAL_EXIT_BASE + constants.signals.SIGKILL,
  signal: "SIGKILL",
  timed_out: false,
  reason: null,
  message: "The command was killed because its caller went away.",
};

export interface Ending {
  status: ExitStatus;
  /** How many bytes each stream came to. */
  totals: Offsets;
}

export function readEnding(frame: Frame, memoryMib: number): Ending {
  const code = frame.u32() % 256;
  const signal = frame.u32() % SIGNAL_EXIT_BASE;
  const timedOut = frame.u32() !== 0;
  const killedMib = Math.ceil(frame.u64() / MIB);
  const killedName = frame.string(32);
  const totals = { stdout: frame.u64(), stderr: frame.u64() };
  if (timedOut) return { status: TIMED_OUT, totals };

  const outOfMemory =
    `The sandbox ran out of its ${memoryMib} MiB of memory, so ${JSON.stringify(killedName)}, which held ` +
    `${killedMib} MiB, was killed. Use less, or create the sandbox with a larger memory_mib.`;
  const status: ExitStatus = {
    exit_code: signal ? SIGNAL_EXIT_BASE + signal : code,
    signal: signal ? (SIGNALS.find(([, number]) => number === signal)?.[0] ?? `SIG${signal}`) : null,
    timed_out: false,
    reason: killedMib ? "out_of_memory" : null,
    message: killedMib ? outOfMemory : null,
  };
  return { status, totals };
}

/** The status of a command that was cut off by what happened to its sandbox, if that is what `error` is. */
export function statusAfter(error: unknown): ExitStatus | undefined {
  const reasons = ["sandbox_crashed", "sandbox_paused", "sandbox_ended"] as const;
  const reason = reasons.find((code) => hasCode(error, code));
  if (!reason) return undefined;
  return {
    exit_code: SIGNAL_EXIT_BASE + constants.signals[reason === "sandbox_paused" ? "SIGSTOP" : "SIGKILL"],
    signal: reason === "sandbox_paused" ? "SIGSTOP" : "SIGKILL",
    timed_out: false,
    reason,
    message: (error as Error).message,
  };
}

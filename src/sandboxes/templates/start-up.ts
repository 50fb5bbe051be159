/** A template's start command: in its build, and in any sandbox that cannot start from the warmed memory. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Computer } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import { START_SERVICE } from "../../contract/templates.ts";
import type { Ground, StartUp } from "./records.ts";

const POLL_MS = 100;
/** With no ready command, one that fails as soon as it starts is still noticed. */
const SETTLING_MS = 1000;
const SHOWN_BYTES = 500;

/** `onStart` gets the process, for its output. It never sees a sandbox's own variables, warm or not. */
export async function startUp(
  { commands, services }: Computer,
  { env, defaults }: Ground,
  { command, readyCommand, readyTimeoutMs }: StartUp,
  signal: AbortSignal,
  onStart: (processId: string) => void = () => {},
): Promise<void> {
  const launch = { ...defaults, env, command };
  const spec = { name: START_SERVICE, launch, restart: "on_failure", letsSleep: true, health: null } as const;
  const { process_id } = await services.put(spec);
  onStart(process_id);

  async function requireNoFailure(): Promise<void> {
    const { exit } = (await commands.list()).find((each) => each.process_id === process_id) ?? {};
    if (!exit?.exit_code) return;
    throw new CorralError("build_failed", `The start command exited with ${exit.exit_code}. Its output is in the log.`);
  }

  if (readyCommand === undefined) return sleep(SETTLING_MS, undefined, { signal }).then(requireNoFailure);
  let last: string | undefined;
  for (const deadlineMs = Date.now() + readyTimeoutMs; ; await sleep(POLL_MS, undefined, { signal })) {
    const timeoutMs = Math.max(deadlineMs - Date.now(), POLL_MS);
    const check = { ...launch, command: readyCommand, timeoutMs, maxOutputBytes: SHOWN_BYTES };
    const { status, stderr } = await commands.run(check, signal);
    await requireNoFailure();
    if (status.exit_code === 0) return;
    // A try that the deadline cut off says less than the one before it.
    if (!status.timed_out || last === undefined) {
      last = `It last exited with ${status.exit_code}${stderr.length > 0 ? `: ${stderr.toString().trim()}` : ""}`;
    }
    if (Date.now() < deadlineMs) continue;
    const message = `The ready command did not succeed in ${readyTimeoutMs} ms. ${last}. Correct it, or raise ready_timeout_ms.`;
    throw new CorralError("build_failed", message);
  }
}

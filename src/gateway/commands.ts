import type { Command, ExecParams, ExecResult, ProcessInfo, StartParams } from "../contract/commands.ts";
import type { Launch, Manners, Setting } from "../contract/computer.ts";
import { DEFAULT_OUTPUT_BYTES } from "../contract/limits.ts";
import { HEALTH_DEFAULTS, type SandboxService, type ServiceParams } from "../contract/sandbox-services.ts";
import { defaultsOf, readOutputFiles, type Sandbox, secretsOf, writeInlineFiles } from "../sandboxes/index.ts";
import { placeholderOf } from "../secrets/vault.ts";
import { type Context, serviceOf } from "./context.ts";
import { refusalsSince } from "./egress.ts";
import type { Plan } from "./path.ts";
import { whileAwake } from "./pausing.ts";
import { flatPrice } from "./price.ts";

const shown = (command: Command) => (typeof command === "string" ? command : JSON.stringify(command));

/** A command's price depends on its sandbox, never on the route or the action's name. */
export function commandPlan<Result>(context: Context, sandbox: Sandbox, command: Command, run: () => Promise<Result>) {
  const { service, billing } = sandbox;
  const price =
    billing === "session"
      ? flatPrice(0, "The session's meter covers it.")
      : flatPrice(
          serviceOf(context, service).prices.execMicros,
          "Charged if the command runs, whatever its exit code.",
        );
  return {
    service,
    action: billing === "session" ? "session" : "sandbox-exec",
    price,
    detail: shown(command),
    run: () => whileAwake(context, sandbox, run),
  };
}

export function settingOf(sandbox: Sandbox): Setting {
  const placeholders = Object.fromEntries(secretsOf(sandbox).map((name) => [name, placeholderOf(name)]));
  return { ...defaultsOf(sandbox), env: { ...JSON.parse(sandbox.env), ...placeholders } };
}

function launchOf(sandbox: Sandbox, { command, cwd, env, user, timeout_ms }: ExecParams | StartParams): Launch {
  const usual = settingOf(sandbox);
  const place = { cwd: cwd ?? usual.cwd, user: user ?? usual.user };
  return { command, ...place, timeoutMs: timeout_ms, env: { ...usual.env, ...env } };
}

export function planExec(
  context: Context,
  sandbox: Sandbox,
  params: ExecParams,
  signal: AbortSignal,
): Plan<ExecResult> {
  return commandPlan(context, sandbox, params.command, async () => {
    const { commands, files } = serviceOf(context, sandbox.service).provider.computer(sandbox.id);
    const { encoding = "utf8", max_output_bytes: maxOutputBytes = DEFAULT_OUTPUT_BYTES } = params;
    const launch = launchOf(sandbox, params);
    await writeInlineFiles(files, params.files, launch);
    const stdin = params.stdin === undefined ? undefined : Buffer.from(params.stdin, encoding);
    const startedMs = context.nowMs();
    const done = await commands.run({ ...launch, stdin, maxOutputBytes }, signal);
    const duration_ms = Math.max(context.nowMs() - startedMs, 0);
    const wasNothingRefused = done.lastRefusalMs !== undefined && done.lastRefusalMs < startedMs;
    return {
      stdout: done.stdout.toString(encoding),
      stderr: done.stderr.toString(encoding),
      ...done.status,
      truncated: done.truncated,
      duration_ms,
      refused: wasNothingRefused ? [] : await refusalsSince(context, sandbox, startedMs),
      ...(params.outputs && { outputs: await readOutputFiles(files, params.outputs, launch) }),
    };
  });
}

export function planService(
  context: Context,
  sandbox: Sandbox,
  name: string,
  params: ServiceParams,
): Plan<SandboxService> {
  const { restart = "always", health_command: command } = params;
  const { health_interval_ms: intervalMs = HEALTH_DEFAULTS.intervalMs } = params;
  const { health_grace_ms: graceMs = HEALTH_DEFAULTS.graceMs } = params;
  const health = command === undefined ? null : { command, intervalMs, graceMs };
  return commandPlan(context, sandbox, params.command, () => {
    const { services } = serviceOf(context, sandbox.service).provider.computer(sandbox.id);
    const { timeoutMs: _, ...launch } = launchOf(sandbox, params);
    return services.put({ name, launch, restart, health, letsSleep: params.keep_awake === false });
  });
}

export function planStart(
  context: Context,
  sandbox: Sandbox,
  params: StartParams & { manners?: Manners },
): Plan<ProcessInfo> {
  return commandPlan(context, sandbox, params.command, () => {
    const { commands } = serviceOf(context, sandbox.service).provider.computer(sandbox.id);
    return commands.start({
      ...launchOf(sandbox, params),
      stdin: params.stdin,
      terminal: params.terminal,
      ...params.manners,
    });
  });
}

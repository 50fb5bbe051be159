/** Background programs that are kept running in a sandbox. Not the services that sell sandboxes. */
import { z } from "zod";
import { Command, ExitStatus, StartParams } from "./commands.ts";
import { plainName, processId } from "./fields.ts";
import { HOUR_MS } from "./units.ts";

export const MAX_SANDBOX_SERVICES = 32;
export const HEALTH_DEFAULTS = { intervalMs: 10_000, graceMs: 30_000 };

export const serviceName = plainName;

export const Restart = z.enum(["always", "on_failure", "never"]);
export type Restart = z.infer<typeof Restart>;

export const ServiceParams = StartParams.pick({ command: true, cwd: true, env: true, user: true }).extend({
  restart: Restart.optional().describe("When it is started again after it exits: `always` by default."),
  keep_awake: z.boolean().optional().describe("False lets the sandbox sleep while it only waits. True by default."),
  health_command: Command.optional().describe("Exits with 0 while it is well. Three failures in a row end it."),
  health_interval_ms: z.int().min(1000).max(HOUR_MS).optional().describe("Also a check's time limit: 10 s by default."),
  health_grace_ms: z
    .int()
    .min(0)
    .max(HOUR_MS)
    .optional()
    .describe("How long after a start failures do not count, until one check passes: 30 s by default."),
});
export type ServiceParams = z.infer<typeof ServiceParams>;

export const SandboxService = z
  .object({
    name: z.string(),
    command: Command,
    restart: Restart,
    keep_awake: z.boolean(),
    state: z
      .enum(["starting", "running", "unhealthy", "restarting", "exited"])
      .describe("`starting` until its health check first passes."),
    process_id: processId.describe("Of its latest run, whose output can be read."),
    restarts: z.int(),
    last_exit: ExitStatus.nullable(),
  })
  .meta({ id: "SandboxService" });
export type SandboxService = z.infer<typeof SandboxService>;

export const SandboxServiceList = z.object({ services: z.array(SandboxService) });
export type SandboxServiceList = z.infer<typeof SandboxServiceList>;

/** As it is stored with a sandbox, its snapshots and their backups. */
export const KeptService = z.object({
  name: serviceName,
  launch: StartParams.pick({ command: true, cwd: true, user: true }).extend({ env: z.record(z.string(), z.string()) }),
  restart: Restart,
  letsSleep: z.boolean().optional(),
  health: z.object({ command: Command, intervalMs: z.int().min(1), graceMs: z.int() }).nullable(),
  /** Stored before the process starts, so that neither a crash nor a fork leaves one that nobody knows of. */
  processId,
  restarts: z.int(),
  lastExit: ExitStatus.nullable(),
  /** It has exited, and its policy leaves it at that. */
  isOver: z.boolean(),
});
export type KeptService = z.infer<typeof KeptService>;

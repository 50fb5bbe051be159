import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/sandbox-services.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { CommandOptions } from "./exec.ts";
import type { Api } from "./http/api.ts";
import { type CallOptions, checkName, checkOptions, PURCHASE_OPTIONS } from "./options.ts";
import type { Command, ExitStatus } from "./types/guest.ts";

export interface ServiceOptions extends Omit<CommandOptions, "timeoutMs"> {
  /** When it is started again after it exits: `always` by default. */
  restart?: "always" | "on_failure" | "never";
  /** False lets the sandbox sleep while the service only waits, as a server with no requests does. */
  keepAwake?: boolean;
  /** Exits with 0 while the service is well. Three failures in a row end it. */
  healthCommand?: Command;
  /** Also a check's time limit: 10 s by default. */
  healthIntervalMs?: number;
  /** How long after a start failures do not count, until one check passes: 30 s by default. */
  healthGraceMs?: number;
}

export interface SandboxService {
  name: string;
  command: Command;
  restart: NonNullable<ServiceOptions["restart"]>;
  keepAwake: boolean;
  /** `starting` until its health check first passes. */
  state: "starting" | "running" | "unhealthy" | "restarting" | "exited";
  /** Of its latest run, for `sandbox.attach`. */
  processId: string;
  restarts: number;
  lastExit: ExitStatus | null;
}

const HEALTH_OPTIONS = ["healthCommand", "healthIntervalMs", "healthGraceMs"] as const;

const serviceOf = (service: wire.SandboxService): SandboxService => ({
  ...camelKeys(service),
  lastExit: service.last_exit && camelKeys(service.last_exit),
});

/** Background programs that are started again when they exit, fail their health check, or the sandbox boots afresh. */
export class SandboxServices {
  readonly #api: Api;
  readonly #route: string;

  constructor(api: Api, sandboxRoute: string) {
    this.#api = api;
    this.#route = `${sandboxRoute}/services`;
  }

  /** Replaces any service of that name. */
  async start(name: string, command: Command, options: ServiceOptions = {}): Promise<SandboxService> {
    checkOptions("services.start", options, [
      "cwd",
      "env",
      "user",
      "restart",
      "keepAwake",
      ...HEALTH_OPTIONS,
      ...PURCHASE_OPTIONS,
    ]);
    const { signal, ...fields } = options;
    const call = { json: { command, ...snakeKeys(fields) }, signal };
    return serviceOf((await this.#api.json<Receipt<wire.SandboxService>>("PUT", this.#routeOf(name), call)).data);
  }

  async list(options: CallOptions = {}): Promise<SandboxService[]> {
    checkOptions("services.list", options, ["signal"]);
    return (await this.#api.json<wire.SandboxServiceList>("GET", this.#route, options)).services.map(serviceOf);
  }

  /** Kills it and all that it started. */
  async remove(name: string, options: CallOptions = {}): Promise<void> {
    checkOptions("services.remove", options, ["signal"]);
    await this.#api.json("DELETE", this.#routeOf(name), options);
  }

  #routeOf(name: string): string {
    return `${this.#route}/${checkName("service", name)}`;
  }
}

import type { Key } from "../../billing/index.ts";
import type { StartParams } from "../../contract/commands.ts";
import type { Computer, Shape } from "../../contract/computer.ts";
import { CorralError, hasCode } from "../../contract/errors.ts";
import { newId } from "../../contract/ids.ts";
import type { Layer, LayerKey, LayerStore } from "../../contract/layers.ts";
import type { CreateParams } from "../../contract/sandboxes.ts";
import { toCents, toMicros } from "../../contract/units.ts";
import { changeBuild, findSandbox } from "../../sandboxes/index.ts";
import { startCall } from "../calls.ts";
import { type Context, serviceOf } from "../context.ts";
import { refusalsSince } from "../egress.ts";
import { callerForTimers, whyEnded, whyPaused } from "../lookup.ts";
import { closeSession, openSession } from "../own-sessions.ts";
import { perform, requireActive } from "../path.ts";
import { BUILD_SERVICE } from "./catalogue.ts";
import type { BuildLog } from "./log.ts";

const LEAST_LIFETIME_MS = 1000;

export interface Commission {
  id: string;
  name: string;
  keyId: string;
  /** For each of its sandboxes. */
  params: CreateParams;
  deadlineMs: number;
  /** For all of them together. */
  maxCostMicros: number | null;
  log: BuildLog;
  signal: AbortSignal;
}

/** The sandboxes of one build: ordinary sessions, bought through the one path, and never more than one at a time. */
export class Site {
  readonly #context: Context;
  readonly #commission: Commission;
  #open: { id: string; layerId: string; isBuild: boolean } | undefined;
  #spentMicros = 0;

  constructor(context: Context, commission: Commission) {
    this.#context = context;
    this.#commission = commission;
  }

  get sandboxId(): string {
    if (this.#open) return this.#open.id;
    throw new Error("the build has no sandbox");
  }

  /** A build makes many calls for the one that the key made, so they take nothing from its rate. */
  async key(): Promise<Key> {
    return requireActive(this.#context, await callerForTimers(this.#context, this.#commission.keyId));
  }

  /** One that is not `isBuild` is just as those made from the template will be. */
  async on(layerId: string, { isBuild, shape }: { isBuild: boolean; shape?: Shape }): Promise<Computer> {
    const context = this.#context;
    const { id: buildId, name, deadlineMs, maxCostMicros, signal } = this.#commission;
    if (this.#open?.layerId !== layerId || this.#open.isBuild !== isBuild) {
      await this.close();
      const [id, key] = [newId("s"), await this.key()];
      const left = maxCostMicros === null ? undefined : toCents(Math.max(maxCostMicros - this.#spentMicros, 0));
      const terms = { max_cost_cents: left, intent: `Build of the template ${name}` };
      const params = {
        ...this.#commission.params,
        ...(shape && { vcpus: shape.vcpus, memory_mib: shape.memoryMib, disk_mib: shape.diskMib }),
        ...{ template: name, metadata: { build_id: buildId } },
        lifetime_ms: Math.max(deadlineMs - context.nowMs(), LEAST_LIFETIME_MS),
      };
      const site = { layerId, isBuild, isOnlyOne: true };
      // First, so that the next server can end it if this one dies.
      await changeBuild(context.store.db, buildId, { sandbox_id: id });
      await openSession(context, { id, key, params, terms, site }, signal);
      this.#open = { id, ...site };
    }
    return this.#computer();
  }

  /** Its output goes to the log. Throws unless it exits with 0. */
  async run(params: StartParams): Promise<void> {
    const context = this.#context;
    const { signal, log } = this.#commission;
    const [request, startedMs] = [{ key: await this.key(), terms: {}, signal }, context.nowMs()];
    const { data } = await perform(context, startCall(context, request, this.sandboxId, params));
    const status = await this.follow(data.process_id, signal);
    if (status?.exit_code === 0) return;
    for (const refusal of await refusalsSince(context, { id: this.sandboxId, service: BUILD_SERVICE }, startedMs)) {
      log.say(`The gate refused ${refusal.host}: ${refusal.message}`);
    }
    throw new CorralError("build_failed", status?.message ?? `It exited with ${status?.exit_code}. See the log.`);
  }

  /** Writes a process's output to the log until it exits. */
  async follow(processId: string, signal: AbortSignal) {
    const { log } = this.#commission;
    const writers = { stdout: log.writerFor("stdout"), stderr: log.writerFor("stderr") };
    try {
      for await (const output of this.#computer().commands.output(processId, { stdout: 0, stderr: 0 }, signal)) {
        if (output.type === "exit") return output.status;
        if (output.type === "data") writers[output.stream](output.bytes);
      }
      return undefined;
    } finally {
      for (const write of Object.values(writers)) write();
    }
  }

  async commit(layers: LayerStore, key: LayerKey): Promise<Layer> {
    const layer = await layers.commit(this.sandboxId, key);
    this.#open = { id: this.sandboxId, layerId: layer.id, isBuild: true };
    return layer;
  }

  /** Where the sandbox was paused or ended under the build, that is the true cause of whatever went wrong. */
  async explain(error: unknown): Promise<unknown> {
    const sandbox = this.#open && (await findSandbox(this.#context.store.db, this.#open.id));
    if (sandbox?.state_reason === "budget" || hasCode(error, "over_max")) {
      const message = "The build would pass its max_cost_cents or a limit of its key. Raise that, and build again.";
      return new CorralError("over_max", message);
    }
    if (sandbox?.state === "paused")
      return new CorralError("sandbox_paused", whyPaused(sandbox.id, sandbox.state_reason));
    if (sandbox?.state === "ended") return new CorralError("sandbox_ended", whyEnded(sandbox.id, sandbox.state_reason));
    return error;
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    if (!open) return;
    const { id, keyId } = this.#commission;
    const { cost_cents } = await closeSession(this.#context, keyId, open.id);
    this.#spentMicros += toMicros(cost_cents);
    await changeBuild(this.#context.store.db, id, { sandbox_id: null, cost_micros: this.#spentMicros });
  }

  #computer(): Computer {
    return serviceOf(this.#context, BUILD_SERVICE).provider.computer(this.sandboxId);
  }
}

/** What the leading replica of a cluster does about nodes that are emptying, have restarted, or are out of reach. */
import pLimit from "p-limit";
import { hasCode } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { findSandbox, type Nodes, type Sandbox, stragglers } from "../sandboxes/index.ts";
import { type Context, serviceOf } from "./context.ts";
import { applyEgress } from "./egress.ts";
import { carryOutRenewal, enforceState } from "./meter.ts";
import { wake } from "./pausing.ts";
import { attend, endSandbox, tickMeter } from "./timers.ts";

/** A move waits for a moment with no call. It does so again in its turn, when new calls wait and no lease is renewed. */
const PATIENCE_MS = { first: 60_000, inTurn: 3000 };
const MOVES_AT_ONCE = 8;
const VISITS_AT_ONCE = 16;
const RETRY_MS = { noRoom: 2000, failed: 30_000 };

type Chore = (sandbox: Sandbox) => Promise<void>;
type Queue = (work: () => Promise<unknown>) => Promise<unknown>;

export class Moving {
  readonly #context: Context;
  readonly #nodes: Nodes;
  readonly #moves = pLimit(MOVES_AT_ONCE);
  readonly #visits = pLimit(VISITS_AT_ONCE);
  /** By chore and sandbox. One that has failed stays here until it may be tried again. */
  readonly #underWay = new Set<string>();

  constructor(context: Context, nodes: Nodes) {
    this.#context = context;
    this.#nodes = nodes;
  }

  /** Only begins the work, so that a long upload holds nothing else up. */
  async attend(): Promise<void> {
    const context = this.#context;
    const { toMove, toShelve, unattended, lost } = await this.#nodes.look();
    for (const id of toMove) {
      const whenQuiet: Queue = (work) => this.#nodes.awaitQuiet(id, PATIENCE_MS.first).then(() => this.#moves(work));
      this.#begin("move", id, (sandbox) => this.#move(sandbox), whenQuiet, true);
    }
    for (const id of toShelve) this.#begin("shelve", id, (sandbox) => this.#shelve(sandbox), this.#moves);
    for (const id of unattended) this.#begin("attend to", id, (sandbox) => this.#takeOver(sandbox));
    for (const id of lost) this.#begin("give up", id, (sandbox) => this.#giveUp(sandbox));
    for (const { id, state, state_reason } of await stragglers(context.store.db)) {
      if (state === "creating") this.#begin("attend to", id, (sandbox) => attend(context, sandbox));
      else if (state_reason === "moving") this.#begin("wake", id, () => this.#wakeIfMoving(id), this.#moves);
      else if (this.#nodes.vitalsOf(id)) this.#begin("attend to", id, (sandbox) => tickMeter(context, sandbox));
    }
  }

  #begin(name: string, id: string, chore: Chore, queue: Queue = this.#visits, waits = false): void {
    const { turns, store, log } = this.#context;
    const task = `${name} ${id}`;
    if (this.#underWay.has(task)) return;
    this.#underWay.add(task);
    const forget = () => void this.#underWay.delete(task);
    const visit = async () => {
      const sandbox = await findSandbox(store.db, id);
      if (sandbox && sandbox.state !== "ended") await chore(sandbox);
    };
    queue(async () => store.peers.leads && (waits ? turns.take(id, visit) : turns.takeIfFree(id, visit))).then(
      forget,
      (err: unknown) => {
        const mustWait = hasCode(err, "at_capacity", "volume_in_use", "sandbox_unavailable");
        log[mustWait ? "debug" : "error"]({ err, sandbox: id }, `cannot ${name} a sandbox`);
        setTimeout(forget, mustWait ? RETRY_MS.noRoom : RETRY_MS.failed).unref();
      },
    );
  }

  async #move(sandbox: Sandbox): Promise<void> {
    const { id, state, expires_at_ms: expiresAtMs } = sandbox;
    // It may have been moved while this waited its turn.
    if (state === "creating" || !(await this.#nodes.isDueToMove(id))) return;
    if (state === "running") {
      await this.#nodes.awaitQuiet(id, PATIENCE_MS.inTurn);
      await carryOutRenewal(this.#context, sandbox, { rest: { reason: "moving", expiresAtMs, leftMs: null } });
    } else await enforceState(this.#context, sandbox, 0);
    // If this fails, it is woken where it is.
    await this.#nodes.shelve(id);
    await this.#wakeIfMoving(id);
  }

  async #wakeIfMoving(id: string): Promise<void> {
    if ((await findSandbox(this.#context.store.db, id))?.state_reason === "moving") await wake(this.#context, id);
  }

  async #shelve({ id, state }: Sandbox): Promise<void> {
    const { condition } = (await this.#nodes.status(id)) ?? {};
    if (state === "paused" && condition && condition.memory !== "resident") await this.#nodes.shelve(id);
  }

  async #takeOver(sandbox: Sandbox): Promise<void> {
    await applyEgress(this.#context, sandbox.id);
    await attend(this.#context, sandbox);
  }

  /** One that has a save waits to be restored, for as long as it would have lived. */
  async #giveUp(sandbox: Sandbox): Promise<void> {
    const condition = await serviceOf(this.#context, LOCAL).provider.condition(sandbox.id);
    if (condition?.place !== "cut_off" || condition.savedAtMs !== undefined) return;
    await endSandbox(this.#context, sandbox, "lost");
  }
}

/**
 * The host never opens a volume's files, whose paths and links are a guest's. A sandbox does: the one that has the
 * volume, or else a porter, which is a small session on the key's account that ends soon after its last call.
 */
import { setTimeout as sleep } from "node:timers/promises";
import type { Key } from "../billing/index.ts";
import { CorralError } from "../contract/errors.ts";
import { newId } from "../contract/ids.ts";
import type { Attachment, VolumeMount } from "../contract/volumes.ts";
import { annotationsOf, findSandbox, findVolumes, mountsOf, type Sandbox, type Volume } from "../sandboxes/index.ts";
import type { Context } from "./context.ts";
import { callerForTimers } from "./lookup.ts";
import { closeSession, openSession } from "./own-sessions.ts";

const SHAPE = { vcpus: 1, memory_mib: 256, disk_mib: 64 };
const LINGER_MS = 3000;
/** How long a create or a deletion waits for transfers that are under way. */
const PATIENCE_MS = 20_000;
const POLL_MS = 20;

export type Mount = Attachment & { sandboxId: string };

export const isPorter = (annotations: Record<string, unknown>): boolean => annotations.is_porter === true;

/** The marks by which other servers know of this one's calls on a volume, and of its creates that want one. */
const callsOn = ({ id }: Volume) => `calls on ${id}`;
const claimOn = ({ id }: Volume) => `a claim on ${id}`;

export class Porters {
  readonly #context: () => Context;
  /** These are by volume. A claim is the id of a sandbox that is being created with it. */
  readonly #claims = new Map<string, string>();
  readonly #calls = new Map<string, number>();
  readonly #timers = new Map<string, NodeJS.Timeout>();

  constructor(context: () => Context) {
    this.#context = context;
  }

  async withMount<Result>(volume: Volume, work: (mount: Mount) => Promise<Result>): Promise<Result> {
    const { turns, store } = this.#context();
    const found = await turns.take(volume.id, async () => {
      const claimant = this.#claims.get(volume.id);
      if (claimant && turns.isBusy(claimant)) return claimant;
      if (await store.peers.isHeldElsewhere(claimOn(volume))) return undefined;
      const porter = await this.#idlePorter(volume);
      // One that is always wanted is replaced between calls, before its lifetime can cut one short.
      const isOld = porter && this.#context().nowMs() > (porter.created_at_ms + porter.expires_at_ms) / 2;
      if (isOld) await this.#close(porter);
      const mount = (await this.#mountOf(volume)) ?? (await this.#hire(volume));
      const mark = await store.peers.mark(callsOn(volume));
      this.#count(volume, 1);
      return { mount, mark };
    });
    if (typeof found === "object") {
      using _mark = found.mark;
      return await work(found.mount).finally(() => this.#count(volume, -1));
    }
    if (found === undefined) await sleep(POLL_MS);
    // Or those who wait would each take the others' turns for the create's.
    else await turns.take(found, async () => this.#claims.get(volume.id) === found && this.#claims.delete(volume.id));
    return this.withMount(volume, work);
  }

  /** For a create, which must have its sandbox's turn. Calls that come meanwhile wait, and then use that sandbox. */
  async makeWay(key: Key, sandboxId: string, mounts: VolumeMount[] = []): Promise<void> {
    for (const { name } of mounts) {
      const [volume] = await findVolumes(this.#context().store.db, { key_id: key.id, name });
      if (volume) await this.dismiss(volume, sandboxId);
    }
  }

  /** Ends the volume's porter, if it has one, once its calls have ended. */
  dismiss(volume: Volume, claimant?: string): Promise<void> {
    return this.#context().turns.take(volume.id, async () => {
      if (claimant) await this.#claim(volume, claimant);
      else this.#claims.delete(volume.id);
      const porter = await this.#porterOf(volume);
      if (!porter) return;
      for (const untilMs = Date.now() + PATIENCE_MS; await this.#isInUse(volume); await sleep(POLL_MS)) {
        if (Date.now() < untilMs) continue;
        throw new CorralError(
          "volume_in_use",
          `A file of ${volume.name} is being read or written. Try again after that.`,
        );
      }
      await this.#close(porter);
    });
  }

  /** Ends those that a dead server left. */
  async sweep(): Promise<void> {
    for (const volume of await findVolumes(this.#context().store.db, {})) {
      if (!this.#timers.has(volume.id) && !this.#context().turns.isBusy(volume.id)) await this.#dismissIfIdle(volume);
    }
  }

  async #claim(volume: Volume, claimant: string): Promise<void> {
    const { turns, store } = this.#context();
    const mark = await store.peers.mark(claimOn(volume));
    this.#claims.set(volume.id, claimant);
    // The next turn comes when the create has ended, however it ends.
    const release = () => mark[Symbol.dispose]();
    turns.take(claimant, async () => {}).then(release, release);
  }

  async #isInUse(volume: Volume): Promise<boolean> {
    return this.#calls.has(volume.id) || this.#context().store.peers.isHeldElsewhere(callsOn(volume));
  }

  #count(volume: Volume, change: number): void {
    const { id } = volume;
    const calls = (this.#calls.get(id) ?? 0) + change;
    clearTimeout(this.#timers.get(id));
    if (calls > 0) return void this.#calls.set(id, calls);
    this.#calls.delete(id);
    const leave = () => this.#timers.delete(id) && this.#dismissIfIdle(volume);
    this.#timers.set(id, setTimeout(leave, LINGER_MS).unref());
  }

  #dismissIfIdle(volume: Volume): Promise<void> {
    const { turns, log } = this.#context();
    return turns
      .take(volume.id, async () => {
        const porter = await this.#idlePorter(volume);
        if (porter) await this.#close(porter);
      })
      .catch((err: unknown) => log.error({ err, volume: volume.id }, "cannot end a volume's porter"));
  }

  async #mountOf({ id, key_id }: Volume): Promise<Mount | undefined> {
    return (await mountsOf(this.#context().store.db, key_id)).find((mount) => mount.id === id);
  }

  async #porterOf(volume: Volume): Promise<Sandbox | undefined> {
    const mount = await this.#mountOf(volume);
    const sandbox = mount && (await findSandbox(this.#context().store.db, mount.sandboxId));
    return sandbox && sandbox.state !== "creating" && isPorter(annotationsOf(sandbox)) ? sandbox : undefined;
  }

  async #idlePorter(volume: Volume): Promise<Sandbox | undefined> {
    return (await this.#isInUse(volume)) ? undefined : this.#porterOf(volume);
  }

  async #close({ id, key_id }: Sandbox): Promise<void> {
    await closeSession(this.#context(), key_id, id);
  }

  async #hire({ id: volumeId, name, key_id }: Volume): Promise<Mount> {
    const context = this.#context();
    const [id, key] = [newId("s"), await callerForTimers(context, key_id)];
    const terms = { intent: `Files of the volume ${name}` };
    const path = "/mnt/volume";
    const params = { ...SHAPE, volumes: [{ name, path }], auto_sleep_ms: 0, annotations: { is_porter: true } };
    await openSession(context, { id, key, params, terms });
    return { id: volumeId, name, path, readOnly: false, sandboxId: id };
  }
}

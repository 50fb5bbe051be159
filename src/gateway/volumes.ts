import { type Db, type Key, readTab } from "../billing/index.ts";
import { CorralError, hasCode } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { newId } from "../contract/ids.ts";
import { MIB, toCents } from "../contract/units.ts";
import type { VolumeInfo, VolumeList, VolumeRequest } from "../contract/volumes.ts";
import {
  deleteVolume,
  findVolumes,
  insertVolume,
  mountsOf,
  noSuchVolume,
  requireAtMost,
  type Volume,
  VolumeFiles,
} from "../sandboxes/index.ts";
import type { Request } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { performFree } from "./free-call.ts";
import { type Scope, scopeOf } from "./lookup.ts";
import { operate } from "./operate.ts";
import { keepPace, type Plan, perform } from "./path.ts";
import { requireStorage } from "./policy.ts";
import { FREE } from "./price.ts";
import {
  requireFirstDay,
  type Stored,
  startStorageMeter,
  stopStorageMeter,
  tickStorageMeter,
} from "./storage-meter.ts";

const MAX_VOLUMES = 100;
const PREFIX = "vol_";
const service = LOCAL;

const storedOf = ({ id, size_mib }: Volume): Stored => ({ id, service, sizeBytes: size_mib * MIB });

async function describe(db: Db, { id, name, key_id, key_name, size_mib, created_at_ms }: Volume): Promise<VolumeInfo> {
  const tab = await readTab(db, id);
  return {
    ...{ volume_id: id, name, key_name, size_mib, created_at: new Date(created_at_ms).toISOString() },
    mounted_by: (await mountsOf(db, key_id)).flatMap((mount) => (mount.id === id ? mount.sandboxId : [])),
    ...{ cost_cents: toCents(tab.charged_micros), unbilled_cents: toCents(tab.unbilled_micros) },
  };
}

function planCreation(context: Context, key: Key, { name, size_mib }: VolumeRequest): Plan<void, VolumeInfo> {
  const { provider } = serviceOf(context, service);
  requireAtMost("size_mib", size_mib, provider.capabilities.maxShape.diskMib);
  const id = newId(PREFIX);
  const forget = () => void context.unrecorded.delete(id);

  async function requirePlace(tx: Db): Promise<void> {
    const volumes = await findVolumes(tx, { key_id: key.id });
    if (volumes.some((volume) => volume.name === name)) {
      throw new CorralError("already_exists", `This key already has a volume ${name}. Use it, or choose another name.`);
    }
    if (volumes.length >= MAX_VOLUMES) {
      throw new CorralError("quota_exceeded", `A key keeps at most ${MAX_VOLUMES} volumes. Delete one first.`);
    }
    await requireStorage(context, tx, key, size_mib);
    await requireFirstDay(context, tx, key, service, size_mib);
  }

  return {
    service,
    price: FREE,
    detail: name,
    reserve: requirePlace,
    async run() {
      await context.unrecorded.add(id);
      return provider.volumes.make(id, size_mib);
    },
    async commit(tx) {
      await requirePlace(tx);
      const row = { id, key_id: key.id, name, size_mib, created_at_ms: context.nowMs() };
      const volume = { ...row, key_name: key.name };
      await insertVolume(tx, row);
      await startStorageMeter(context, tx, key.id, storedOf(volume));
      return { data: await describe(tx, volume) };
    },
    follow: () =>
      context.store
        .flush()
        .then(() => provider.volumes.keep(id))
        .finally(forget),
    undo: () => provider.volumes.remove(id).finally(forget),
  };
}

/** By its name among the key's own; or by its id, which the owner may give for any key's. */
async function planDeletion(context: Context, key: Key, reference: string): Promise<Plan<void, VolumeInfo>> {
  const own = key.is_owner ? {} : { key_id: key.id };
  const matches = [
    { key_id: key.id, name: reference },
    { ...own, id: reference },
  ];
  const [volume] = (await Promise.all(matches.map((match) => findVolumes(context.store.db, match)))).flat();
  if (!volume) throw noSuchVolume(reference);
  const { id, key_id, name } = volume;
  return {
    ...{ service, keyId: key_id, isEnding: true, price: FREE, detail: name },
    run: () => context.porters.dismiss(volume),
    async commit(tx) {
      if ((await findVolumes(tx, { id })).length === 0) throw noSuchVolume(reference);
      const [user] = (await describe(tx, volume)).mounted_by;
      if (user) throw new CorralError("volume_in_use", `The sandbox ${user} has the volume ${name}. Close it first.`);
      const settledMicros = await stopStorageMeter(context, tx, storedOf(volume));
      await deleteVolume(tx, id);
      return { data: await describe(tx, volume), settledMicros };
    },
    // Its record goes first, so that a loss of power never leaves a record without files.
    follow: () => context.store.flush().then(() => serviceOf(context, service).provider.volumes.remove(id)),
  };
}

export interface VolumeVisit {
  volumeId: string;
  isChange: boolean;
  action?: string;
  detail?: string;
}

export class Volumes {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  create({ key, terms }: Request, params: VolumeRequest) {
    const plan = async () => {
      // Before its transactions too, which then have all that a provider had to be asked.
      await requireStorage(this.#context, this.#context.store.db, key, params.size_mib);
      return planCreation(this.#context, key, params);
    };
    const call = { caller: key, terms, action: "volume-create", sandboxId: undefined, input: params, plan };
    return perform(this.#context, call);
  }

  async list(key: Key, scope: Scope): Promise<VolumeList> {
    await keepPace(this.#context, key);
    const { db } = this.#context.store;
    const key_id = await scopeOf(this.#context, key, scope);
    const volumes = await findVolumes(db, key_id ? { key_id } : {});
    return { volumes: await Promise.all(volumes.map((volume) => describe(db, volume))) };
  }

  /** `work` includes any streaming. With an `action`, it is in the history of the sandbox that carries it out. */
  async withFiles<Result>(
    key: Key,
    visit: VolumeVisit,
    work: (files: VolumeFiles) => Promise<Result>,
  ): Promise<Result> {
    const { volumeId, isChange, ...recorded } = visit;
    const [volume] = await findVolumes(this.#context.store.db, { key_id: key.id, id: volumeId });
    if (!volume) throw noSuchVolume(volumeId);
    return this.#context.porters.withMount(volume, async ({ sandboxId, path, readOnly }) => {
      const inUse = (how: string) => new CorralError("volume_in_use", `The volume ${volume.name} is mounted. ${how}`);
      if (readOnly && isChange) throw inUse(`The sandbox ${sandboxId} has it to read. Close that before writing.`);
      const visiting = operate(this.#context, key, { sandboxId, ...recorded }, (computer) =>
        work(new VolumeFiles(computer, path)),
      );
      return visiting.catch((error: unknown) => {
        throw hasCode(error, "sandbox_paused", "sandbox_ended") ? inUse(error.message) : error;
      });
    });
  }

  remove(caller: Key, reference: string) {
    return performFree(this.#context, caller, "volume-delete", () => planDeletion(this.#context, caller, reference));
  }
}

/** Of `dueIds`, those of volumes get a tick of their meter. */
export async function attendToVolumes(context: Context, dueIds: string[]): Promise<void> {
  for (const id of dueIds.filter((each) => each.startsWith(PREFIX))) {
    await context.store.transact(async (tx) => {
      for (const volume of await findVolumes(tx, { id })) await tickStorageMeter(context, tx, storedOf(volume));
    });
  }
}

/** Removes those that a dead server left unfinished. One that only the database has forgotten keeps its files. */
export async function sweepVolumes(context: Context): Promise<void> {
  await context.porters.sweep();
  const { volumes } = serviceOf(context, service).provider;
  for (const id of await volumes.ids()) {
    if (volumes.isKept(id) || (await context.unrecorded.has(id))) continue;
    if ((await findVolumes(context.store.db, { id })).length > 0) volumes.keep(id);
    else await volumes.remove(id);
  }
}

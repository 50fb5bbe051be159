/** Watching a folder: as a stream, or by polling, which E2B's synchronous Python client needs. */
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import { z } from "zod";
import { CorralError } from "../../../contract/errors.ts";
import { MIB } from "../../../contract/units.ts";
import type { Gateway } from "../../../gateway/gateway.ts";
import { Describer } from "./entries.ts";
import { pathOrHome } from "./filesystem.ts";
import { describe, type Method, RpcError, streaming, unary } from "./rpc.ts";
import { inSandbox, unlessMissing, type Visit } from "./visit.ts";

const TOPIC = "attend to a watcher";
const MAX_WATCHERS = 32;
const MAX_WAITING_BYTES = MIB;
/** How long a watcher that has failed is kept, to tell its owner why. */
const KEPT_FAILED_MS = 600_000;

const Watch = z.strictObject({
  path: pathOrHome,
  recursive: z.boolean().default(false),
  includeEntry: z.boolean().default(false),
  /** No mount of a sandbox's is refused. */
  allowNetworkMounts: z.boolean().optional(),
});
type Watch = z.infer<typeof Watch>;

const Polling = z.strictObject({ watcherId: z.string().max(100) });

interface Listener {
  onStart(): unknown;
  onEvent(event: object): unknown;
}

const missedChanges = () =>
  new RpcError("data_loss", "Changes came faster than they were read. List the folder, and watch it again.");

/** Ends only by failing, or when `visit.signal` aborts. */
function watch(
  visit: Omit<Visit, "incoming" | "outgoing" | "readmit">,
  { path, recursive, includeEntry }: Watch,
  listener: Listener,
) {
  const { user, signal } = visit;
  return inSandbox(visit, [], async ({ files }) => {
    const folder = await files.stat({ path, user }, true);
    if (folder.type !== "directory")
      throw new CorralError("not_a_directory", `${folder.path} is not a folder. Watch the one that holds it.`);
    let root = folder.path;
    for await (const change of files.watch({ path, user }, recursive, signal)) {
      if (change.type === "overflow") throw missedChanges();
      if (change.type === "ready") {
        root = change.root || root;
        await listener.onStart();
        continue;
      }
      const name = posix.relative(root, change.path);
      const wantsEntry = includeEntry && change.type !== "remove";
      const found =
        wantsEntry && (await files.stat({ path: posix.join(folder.path, name), user }).catch(unlessMissing));
      const entry = found ? await new Describer(files, user).describe(found) : undefined;
      await listener.onEvent({
        name,
        type: `EVENT_TYPE_${change.isMove ? "RENAME" : change.type.toUpperCase()}`,
        entry,
      });
    }
  });
}

class Watcher {
  readonly #stopping = new AbortController();
  #events: object[] = [];
  #waitingBytes = 0;
  #failure: unknown;

  /** Resolves once changes are being noted. `forget` is called when it has been of no use for a while. */
  start({ gateway, key, sandboxId, user }: Visit, request: Watch, forget: () => void): Promise<void> {
    return new Promise((onStart, reject) => {
      const onEvent = (event: object) => {
        this.#waitingBytes += JSON.stringify(event).length;
        if (this.#waitingBytes > MAX_WAITING_BYTES) throw missedChanges();
        this.#events.push(event);
      };
      watch({ gateway, key, sandboxId, user, signal: this.#stopping.signal }, request, { onStart, onEvent }).catch(
        (error: unknown) => {
          this.#failure = error;
          reject(error);
          if (!this.#stopping.signal.aborted) setTimeout(forget, KEPT_FAILED_MS).unref();
        },
      );
    });
  }

  /** A failure is told once all that came before it has been. */
  take(): object[] {
    const events = this.#events;
    if (events.length === 0 && this.#failure) throw this.#failure;
    this.#events = [];
    this.#waitingBytes = 0;
    return events;
  }

  stop(): void {
    this.#stopping.abort();
  }
}

interface Errand {
  sandboxId: string;
  watcherId: string;
  isRemoval: boolean;
}

type Answer = { reply: object } | { failure: ReturnType<typeof describe> };

const noSuchWatcher = () =>
  new CorralError("not_found", "There is no such watcher, or the server has restarted since. Watch the folder again.");

export function watchMethods(gateway: Gateway): Record<string, Method> {
  const { relay } = gateway;
  const bySandbox = new Map<string, Map<string, Watcher>>();

  function forget(sandboxId: string, id: string): void {
    bySandbox.get(sandboxId)?.delete(id);
    if (bySandbox.get(sandboxId)?.size === 0) bySandbox.delete(sandboxId);
  }

  function act({ sandboxId, watcherId, isRemoval }: Errand): object {
    const watcher = bySandbox.get(sandboxId)?.get(watcherId);
    if (!watcher) throw noSuchWatcher();
    if (!isRemoval) return { events: watcher.take() };
    watcher.stop();
    forget(sandboxId, watcherId);
    return {};
  }

  /** A watcher lives on the server that made it, which its id names. */
  async function actAnywhere(errand: Errand): Promise<object> {
    const [, serverId = ""] = errand.watcherId.split(".");
    if (serverId === relay.serverId) return act(errand);
    const answer = await relay.ask<Answer>(serverId, TOPIC, errand);
    if (!answer) throw noSuchWatcher();
    if ("failure" in answer) throw new RpcError(answer.failure.code, answer.failure.message);
    return answer.reply;
  }

  relay.serve(TOPIC, (errand: Errand): Answer => {
    try {
      return { reply: act(errand) };
    } catch (error) {
      return { failure: describe(gateway.explain(error)) };
    }
  });

  return {
    WatchDir: streaming(Watch, { keepalive: {} }, (visit, request, send) =>
      watch(visit, request, { onStart: () => send({ start: {} }), onEvent: (filesystem) => send({ filesystem }) }),
    ),

    CreateWatcher: unary(Watch, async (visit, request) => {
      const { sandboxId } = visit;
      const watchers = bySandbox.get(sandboxId) ?? new Map<string, Watcher>();
      if (watchers.size >= MAX_WATCHERS) {
        throw new CorralError("too_many_operations", `A sandbox has at most ${MAX_WATCHERS} watchers. Stop one first.`);
      }
      const [watcherId, watcher] = [[randomUUID(), relay.serverId].filter(Boolean).join("."), new Watcher()];
      bySandbox.set(sandboxId, watchers.set(watcherId, watcher));
      const drop = forget.bind(undefined, sandboxId, watcherId);
      // Nobody else would learn its id, and it would keep the sandbox awake.
      const abandon = () => {
        watcher.stop();
        drop();
      };
      if (visit.signal.aborted) abandon();
      visit.signal.addEventListener("abort", abandon);
      await watcher.start(visit, request, drop).catch((error: unknown) => {
        drop();
        throw error;
      });
      return { watcherId };
    }),

    GetWatcherEvents: unary(Polling, async (visit, { watcherId }) => {
      // For the key's rate.
      await visit.gateway.directory.profile(visit.key, visit.sandboxId);
      return actAnywhere({ sandboxId: visit.sandboxId, watcherId, isRemoval: false });
    }),

    RemoveWatcher: unary(Polling, ({ sandboxId }, { watcherId }) =>
      actAnywhere({ sandboxId, watcherId, isRemoval: true }),
    ),
  };
}

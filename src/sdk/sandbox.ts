import type * as accounts from "../contract/accounts.ts";
import type * as commands from "../contract/commands.ts";
import { CorralError } from "../contract/errors.ts";
import type { ConnectionList } from "../contract/network.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/sandboxes.ts";
import type * as state from "../contract/state.ts";
import { undoOnAbort } from "./abort.ts";
import type { Decoded, Encoding } from "./bytes.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import {
  COMMAND_OPTIONS,
  checkExecOptions,
  type ExecOptions,
  type ExecResult,
  execInOneRequest,
  fitsOneRequest,
} from "./exec.ts";
import { execStreamed } from "./exec-streamed.ts";
import { Files } from "./files.ts";
import type { Api } from "./http/api.ts";
import { retrying } from "./http/retry.ts";
import { CodeContexts, type CodeResult, type RunCodeOptions, runCode } from "./interpreter.ts";
import {
  type CallOptions,
  checkId,
  checkOptions,
  PURCHASE_OPTIONS,
  REPEAT_OPTIONS,
  type RepeatOptions,
} from "./options.ts";
import { type Preview, type PreviewOptions, previewOf } from "./previews.ts";
import { Process } from "./process.ts";
import {
  type AttachOptions,
  apiFor,
  CONNECT_OPTIONS,
  type ConnectionsOptions,
  type ConnectOptions,
  CREATE_OPTIONS,
  type CreateOptions,
  type ForkOptions,
  type ListSandboxesOptions,
  type PauseOptions,
  PREVIEW_SETTINGS,
  type ResumeOptions,
  type RollbackOptions,
  type SnapshotOptions,
  type StartOptions,
  type StopOptions,
  type TerminalOptions,
  type UpdateOptions,
} from "./sandbox-options.ts";
import { SandboxServices } from "./sandbox-services.ts";
import type { Command, ProcessInfo } from "./types/guest.ts";
import type { Charge, Cost } from "./types/money.ts";
import type { ConnectionPage } from "./types/network.ts";
import type { SandboxInfo, SnapshotInfo } from "./types/sandboxes.ts";
import type { Routing } from "./types/server.ts";
import { wireMounts } from "./volumes.ts";
import { chargeOf, inlineFiles, processInfoOf, sandboxInfoOf } from "./wire.ts";

const PAGE_SIZE = 100;
/** Closing twice is harmless, so it is retried; but briefly, since it is what a failing program does last. */
const CLOSE_RETRY_MS = 5000;

/**
 * An isolated Linux computer.
 *
 * @example
 * await using sandbox = await Sandbox.create({ maxCostCents: 5 });
 * const { stdout } = await sandbox.exec("python3 -c 'print(6*7)'");
 */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly contexts: CodeContexts;
  readonly files: Files;
  readonly services: SandboxServices;
  /** What creating it cost. Null on a handle from `Sandbox.connect`. */
  readonly receipt: (Charge & { routing?: Routing }) | null;
  readonly #api: Api;
  readonly #route: string;
  #closed = false;

  private constructor(api: Api, id: string, receipt: Sandbox["receipt"]) {
    this.id = id;
    this.receipt = receipt;
    this.#api = api;
    this.#route = `/sandboxes/${id}`;
    this.contexts = new CodeContexts(api, this.#route);
    this.files = new Files(api, this.#route);
    this.services = new SandboxServices(api, this.#route);
  }

  /** A new sandbox, which runs until it is closed or its lifetime ends. */
  static async create(options: CreateOptions = {}): Promise<Sandbox> {
    checkOptions("Sandbox.create", options, CREATE_OPTIONS);
    const { url, apiKey, client, signal, files, ...fields } = options;
    const api = apiFor({ url, apiKey, client });
    const json = { ...snakeKeys(fields), files: inlineFiles(files), volumes: wireMounts(options.volumes) };
    const create = async (signal?: AbortSignal) => {
      const receipt = await api.json<Receipt<wire.SandboxInfo>>("POST", "/sandboxes", { json, signal });
      const { sandbox_id, routing } = receipt.data;
      return new Sandbox(api, sandbox_id, {
        ...chargeOf(receipt),
        ...(routing && { routing: camelKeys(routing) }),
      });
    };
    return undoOnAbort(create, (sandbox, signal) => sandbox.close({ signal }), signal);
  }

  /** A handle on a sandbox that this key made earlier. Held with `await using`, it too closes the sandbox. */
  static async connect(id: string, options: ConnectOptions = {}): Promise<Sandbox> {
    checkOptions("Sandbox.connect", options, CONNECT_OPTIONS);
    const sandbox = new Sandbox(apiFor(options), checkId("sandbox", id), null);
    await sandbox.info({ signal: options.signal });
    return sandbox;
  }

  /** This key's sandboxes, newest first. */
  static async list(options: ListSandboxesOptions = {}): Promise<SandboxInfo[]> {
    checkOptions("Sandbox.list", options, ["state", "key", "limit", ...CONNECT_OPTIONS]);
    const { state, key, limit = Number.POSITIVE_INFINITY, signal } = options;
    if (!(limit >= 1)) throw new CorralError("invalid_request", "limit must be 1 or more.");
    const api = apiFor(options);
    const found: SandboxInfo[] = [];
    let cursor: string | undefined;
    do {
      const query = { state, key, cursor, limit: Math.min(limit - found.length, PAGE_SIZE) };
      const page = await api.json<wire.SandboxList>("GET", "/sandboxes", { query, signal });
      found.push(...page.sandboxes.map(sandboxInfoOf));
      cursor = page.next_cursor ?? undefined;
    } while (cursor !== undefined && found.length < limit);
    return found;
  }

  /**
   * Runs a command to its end. A command that fails or times out is a result, not an error: see `exitCode`.
   * Aborting the call ends the command and all that it started.
   */
  async exec<E extends Encoding = "text">(
    command: Command,
    options: ExecOptions<E> = {},
  ): Promise<ExecResult<Decoded<E>>> {
    checkExecOptions(options);
    if (fitsOneRequest(options)) return execInOneRequest(this.#api, this.#route, command, options);
    return execStreamed(this, command, options);
  }

  /**
   * Runs a cell in a Jupyter kernel, whose variables last between cells. It needs the template `code-interpreter`.
   * Code that fails or times out is a result, not an error: see `error`. Aborting the call interrupts the cell.
   */
  async runCode(code: string, options: RunCodeOptions = {}): Promise<CodeResult> {
    return runCode(this.#api, this.#route, code, options);
  }

  /** Starts a command in the background. `signal` covers only the start. */
  async start(command: Command, options: StartOptions = {}): Promise<Process> {
    checkOptions("sandbox.start", options, [...COMMAND_OPTIONS, "stdin", "terminal"]);
    const { signal, ...fields } = options;
    const route = `${this.#route}/processes`;
    const json = { command, ...snakeKeys(fields) };
    const start = async (signal?: AbortSignal) => {
      const receipt = await this.#api.json<Receipt<commands.ProcessInfo>>("POST", route, { json, signal });
      return new Process(this.#api, route, processInfoOf(receipt.data), chargeOf(receipt));
    };
    return undoOnAbort(start, (process, signal) => process.kill({ signal }), signal);
  }

  /** Starts an interactive shell, or `command`, on a terminal of 80 by 24 unless told otherwise. */
  async terminal(options: TerminalOptions = {}): Promise<Process> {
    checkOptions("sandbox.terminal", options, [...COMMAND_OPTIONS, "command", "cols", "rows"]);
    const { command = ["bash", "-l"], cols = 80, rows = 24, env, ...rest } = options;
    return this.start(command, { ...rest, env: { TERM: "xterm-256color", ...env }, terminal: { cols, rows } });
  }

  /** The commands that are running, and those that ended lately. */
  async processes(options: CallOptions = {}): Promise<ProcessInfo[]> {
    checkOptions("sandbox.processes", options, ["signal"]);
    const list = await this.#api.json<commands.ProcessList>("GET", `${this.#route}/processes`, options);
    return list.processes.map(processInfoOf);
  }

  /** A handle on a command that was started earlier, by this program or another. */
  async attach(processId: string, options: AttachOptions = {}): Promise<Process> {
    checkOptions("sandbox.attach", options, ["offsets", "signal"]);
    const { offsets = {}, signal } = options;
    checkOptions("offsets", offsets, ["stdout", "stderr"]);
    const { stdout = 0, stderr = 0 } = offsets;
    const route = `${this.#route}/processes`;
    const path = `${route}/${checkId("process", processId)}`;
    const info = await this.#api.json<commands.ProcessInfo>("GET", path, { signal });
    return new Process(this.#api, route, processInfoOf(info), null, { stdout, stderr });
  }

  /** Its state, shape and cost so far. Works after it has ended, too. */
  async info(options: CallOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.info", options, ["signal"]);
    return sandboxInfoOf(await this.#api.json<wire.SandboxInfo>("GET", this.#route, options));
  }

  /** Its cost so far, itemised. Works after it has ended, too. */
  async cost(options: CallOptions = {}): Promise<Cost> {
    checkOptions("sandbox.cost", options, ["signal"]);
    return camelKeys(await this.#api.json<accounts.Cost>("GET", `${this.#route}/cost`, options));
  }

  /** One page of its connections and refused lookups. Works after it has ended, too. */
  async connections(options: ConnectionsOptions = {}): Promise<ConnectionPage> {
    checkOptions("sandbox.connections", options, ["verdict", "since", "limit", "cursor", "signal"]);
    const { signal, ...query } = options;
    const page = await this.#api.json<ConnectionList>("GET", `${this.#route}/connections`, { query, signal });
    return { connections: page.connections.map(camelKeys), nextCursor: page.next_cursor };
  }

  /** A link to a web server in the sandbox, for a browser. Whoever has it can open that port. */
  async previewUrl(port: number, options: PreviewOptions = {}): Promise<string> {
    return (await this.preview(port, options)).url;
  }

  /** That link, and how a program reaches the port. Nothing need listen there yet. */
  preview(port: number, options: PreviewOptions = {}): Promise<Preview> {
    return previewOf(this.#api, this.#route, port, options);
  }

  /** Changes its network or its previews, or a session's cap or lifetime. */
  async update(options: UpdateOptions): Promise<SandboxInfo> {
    checkOptions("sandbox.update", options, [
      "maxCostCents",
      "lifetimeMs",
      "network",
      "autoSleepMs",
      ...PREVIEW_SETTINGS,
      ...REPEAT_OPTIONS,
    ]);
    const { signal, ...fields } = options;
    const call = { json: snakeKeys(fields), signal };
    return sandboxInfoOf((await this.#api.json<Receipt<wire.SandboxInfo>>("PATCH", this.#route, call)).data);
  }

  /** Keeps its memory, processes and files. Its lifetime stands still, and it pays only for storage. */
  async pause(options: PauseOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.pause", options, ["retentionMs", "toDisk", ...REPEAT_OPTIONS]);
    return sandboxInfoOf((await this.#post<wire.SandboxInfo>("pause", options)).data);
  }

  /** Like `pause`, but keeps only its files. */
  async stop(options: StopOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.stop", options, ["retentionMs", ...REPEAT_OPTIONS]);
    return sandboxInfoOf((await this.#post<wire.SandboxInfo>("stop", options)).data);
  }

  /** Resumes it if it is paused, and starts it if it is stopped. */
  async resume(options: ResumeOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.resume", options, ["lifetimeMs", "maxCostCents", "restore", ...REPEAT_OPTIONS]);
    return sandboxInfoOf((await this.#post<wire.SandboxInfo>("resume", options)).data);
  }

  /** Resets its system to the template's current image. The home is kept, and its processes end. */
  async updateImage(options: RepeatOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.updateImage", options, REPEAT_OPTIONS);
    return sandboxInfoOf((await this.#post<wire.SandboxInfo>("update-image", options)).data);
  }

  /** It goes on as it was. */
  async snapshot(options: SnapshotOptions = {}): Promise<SnapshotInfo> {
    checkOptions("sandbox.snapshot", options, ["name", "filesOnly", "retentionMs", ...REPEAT_OPTIONS]);
    return camelKeys((await this.#post<state.SnapshotInfo>("snapshot", options)).data);
  }

  /** Replaces its files and memory with those of a snapshot, by id or name. */
  async rollback(snapshot: string, options: RollbackOptions = {}): Promise<SandboxInfo> {
    checkOptions("sandbox.rollback", options, ["filesOnly", ...REPEAT_OPTIONS]);
    return sandboxInfoOf((await this.#post<wire.SandboxInfo>("rollback", { ...options, snapshot })).data);
  }

  /** Copies it, running processes and all, into new sessions. `maxCostCents` caps each. */
  async fork(options: ForkOptions = {}): Promise<Sandbox[]> {
    checkOptions("sandbox.fork", options, [
      "count",
      "filesOnly",
      "lifetimeMs",
      "metadata",
      "network",
      "publicPorts",
      ...PURCHASE_OPTIONS,
    ]);
    const fork = async (signal?: AbortSignal) => {
      const receipt = await this.#post<state.Forks>("fork", { ...options, signal });
      return receipt.data.sandboxes.map(({ sandbox_id }) => new Sandbox(this.#api, sandbox_id, chargeOf(receipt)));
    };
    const closeAll = (children: Sandbox[], signal?: AbortSignal) =>
      Promise.all(children.map((child) => child.close({ signal })));
    return undoOnAbort(fork, closeAll, options.signal);
  }

  /** Ends the sandbox, deletes its files and settles the bill: `costCents` is its total. Safe to repeat. */
  async close(options: CallOptions = {}): Promise<SandboxInfo & Charge> {
    checkOptions("sandbox.close", options, ["signal"]);
    const close = () => this.#api.json<Receipt<wire.SandboxInfo>>("DELETE", this.#route, options);
    const limitMs = Math.min(CLOSE_RETRY_MS, this.#api.reconnectMs);
    const receipt = await retrying(close, { limitMs, signal: options.signal });
    this.#closed = true;
    return { ...sandboxInfoOf(receipt.data), ...chargeOf(receipt) };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#closed) await this.close();
  }

  #post<Data>(action: string, { signal, ...fields }: CallOptions & { snapshot?: string }): Promise<Receipt<Data>> {
    return this.#api.json<Receipt<Data>>("POST", `${this.#route}/${action}`, { json: snakeKeys(fields), signal });
  }
}

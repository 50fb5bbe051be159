import { setTimeout as sleep } from "node:timers/promises";
import { describeKey, findKey, type Key } from "../billing/index.ts";
import type { ServiceList } from "../contract/accounts.ts";
import type { ExecParams, StartParams } from "../contract/commands.ts";
import type { Computer, Manners, Setting } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { AUTO, LOCAL, type Login } from "../contract/hosted.ts";
import type { CodeParams } from "../contract/interpreter.ts";
import type { Account } from "../contract/keys.ts";
import type { ConnectionList, Network } from "../contract/network.ts";
import type { NodeList } from "../contract/node-list.ts";
import type { Quote, Receipt, RunRequest } from "../contract/purchase.ts";
import type { ServiceParams } from "../contract/sandbox-services.ts";
import type {
  Billing,
  CreateParams,
  SandboxInfo,
  SandboxList,
  SessionExtras,
  UpdateExtras,
  UpdateRequest,
} from "../contract/sandboxes.ts";
import type { DiskUsage } from "../contract/space.ts";
import type { StateAction } from "../contract/state.ts";
import { noteRequest } from "../contract/telemetry.ts";
import { toCents } from "../contract/units.ts";
import {
  type ConnectionQuery,
  listConnections,
  listSandboxes,
  liveSandboxIds,
  type SandboxQuery,
  Turns,
} from "../sandboxes/index.ts";
import { purchaseCall, routedCreate } from "./actions.ts";
import { Books } from "./books.ts";
import {
  closeCall,
  createCall,
  execCall,
  onSandbox,
  type Request,
  serviceCall,
  startCall,
  updateCall,
} from "./calls.ts";
import { CodeContexts } from "./code-contexts.ts";
import { settingOf } from "./commands.ts";
import { type Context, serviceOf } from "./context.ts";
import { computerOf } from "./defaults.ts";
import { Directory } from "./directory.ts";
import { collectConnections } from "./egress.ts";
import { Events } from "./events.ts";
import { performFree } from "./free-call.ts";
import { storeLogin, useStoredLogins } from "./hosted/logins.ts";
import { createAnywhere, quoteAnywhere } from "./hosted/routing.ts";
import { ImageCalls } from "./images.ts";
import { type OutputListener, runCode } from "./interpreter.ts";
import { KeySecrets } from "./key-secrets.ts";
import { describe, ownSandbox, pageOf, requireOwner, requireRunning, type Scope, scopeOf } from "./lookup.ts";
import { Metrics } from "./metrics.ts";
import { overviewFor } from "./overview.ts";
import { Pace } from "./pace.ts";
import { asCorralError, type Call, keepPace, type Plan, perform, requireActive, requirePolicy } from "./path.ts";
import { whileAwake } from "./pausing.ts";
import { PaymentDesk } from "./payments/desk.ts";
import { hasNeverPaid } from "./payments/payers.ts";
import { widerThanKey } from "./policy.ts";
import { Porters } from "./porters.ts";
import { Previews } from "./previews.ts";
import { FREE, type Price } from "./price.ts";
import { reconcile } from "./reconciliation.ts";
import { Relay } from "./relay.ts";
import { applyRetention } from "./retention.ts";
import { runTimers } from "./schedule.ts";
import { SecretCalls } from "./secrets.ts";
import { listServices } from "./services.ts";
import { SignIns } from "./sign-ins.ts";
import { SnapshotCalls } from "./snapshot-calls.ts";
import { diskUsage, pruneAssets } from "./space.ts";
import { stateCall } from "./state-calls.ts";
import { Builds } from "./templates/builds.ts";
import { Templates } from "./templates/calls.ts";
import { attendToDue, endSandbox, forEachLive } from "./timers.ts";
import { Tokens } from "./tokens.ts";
import { Unrecorded } from "./unrecorded.ts";
import { Volumes } from "./volumes.ts";

export type { Key, Request };
export type GatewayOptions = Omit<
  Context,
  | "turns"
  | "pace"
  | "runningCalls"
  | "absences"
  | "runningPayments"
  | "loans"
  | "callsInside"
  | "unrecorded"
  | "unsavedConnections"
  | "builds"
  | "porters"
>;

/** A build that is stopped has sessions to close. */
const LEAST_BUILD_GRACE_MS = 3000;

/** An operation that costs nothing. With an `action` it is recorded; keystrokes and polling are not. */
export interface Operation {
  sandboxId: string;
  action?: string;
  detail?: string;
}

/** All that an edge can ask for. */
export class Gateway {
  readonly books: Books;
  readonly codeContexts = new CodeContexts(this.operate.bind(this));
  readonly directory: Directory;
  readonly events: Events;
  readonly images: ImageCalls;
  readonly keySecrets: KeySecrets;
  readonly payments: PaymentDesk;
  readonly previews: Previews;
  readonly relay: Relay;
  readonly templates: Templates;
  readonly metrics: Metrics;
  readonly secrets: SecretCalls;
  readonly signIns: SignIns;
  readonly snapshots: SnapshotCalls;
  readonly tokens: Tokens;
  readonly volumes: Volumes;
  readonly #context: Context;
  readonly #stopping = new AbortController();
  #timers: Promise<unknown> | undefined;

  constructor(options: GatewayOptions) {
    this.#context = {
      ...options,
      turns: new Turns(options.store.peers),
      pace: new Pace(),
      runningCalls: new Set(),
      absences: new Map(),
      runningPayments: new Set(),
      loans: new Map(),
      callsInside: new Map(),
      unrecorded: new Unrecorded(options.store.peers),
      unsavedConnections: new Map(),
      builds: new Builds(() => this.#context, options.store.peers),
      porters: new Porters(() => this.#context),
    };
    this.books = new Books(this.#context);
    this.directory = new Directory(this.#context);
    this.events = new Events(this.#context);
    this.images = new ImageCalls(this.#context);
    this.keySecrets = new KeySecrets(this.#context);
    this.payments = new PaymentDesk(this.#context, this.run.bind(this));
    this.relay = new Relay(options.store.peers, options.log);
    this.templates = new Templates(this.#context);
    this.metrics = new Metrics(this.#context);
    this.secrets = new SecretCalls(this.#context);
    this.signIns = new SignIns(this.#context);
    this.snapshots = new SnapshotCalls(this.#context);
    this.tokens = new Tokens(this.#context);
    this.previews = new Previews(this.#context, this.tokens);
    this.volumes = new Volumes(this.#context, this.operate.bind(this));
  }

  /** A payer's key can only read and pay until its first payment has settled. */
  async authenticate(secret: string | undefined, { mayBeUnpaid = false } = {}): Promise<Key> {
    const key = secret && (await findKey(this.#context.store.db, secret));
    if (key) noteRequest({ keyName: key.name });
    if (key && !mayBeUnpaid && (await hasNeverPaid(this.#context, key))) {
      throw new CorralError(
        "credits_required",
        "None of this key's payments has settled. Pay at POST /api/v1/top-ups first.",
      );
    }
    if (key) return requireActive(this.#context, key);
    const fault = secret ? "This server does not know that API key" : "No API key was sent";
    throw new CorralError("unauthorized", `${fault}. Send "Authorization: Bearer KEY"; \`corral env\` prints one.`);
  }

  run(request: Request, run: RunRequest): Promise<Receipt<unknown>> {
    const routed = routedCreate(run);
    if (routed) return createAnywhere(this.#context, request, ...routed);
    return perform(this.#context, purchaseCall(this.#context, request, run));
  }

  async quote(request: Request, run: RunRequest): Promise<Quote> {
    const [asked, routed] = [{ ...request, terms: { ...request.terms, isQuote: true } }, routedCreate(run)];
    if (routed) await keepPace(this.#context, request.key);
    const { price, service, routing }: Pick<Quote, "service" | "routing"> & { price: Price } = routed
      ? await quoteAnywhere(this.#context, asked, ...routed)
      : await this.#planOnly(purchaseCall(this.#context, asked, run));
    const [price_cents, minimum_cents] = [toCents(price.quotedMicros), toCents(price.minimumMicros)];
    return { ok: true, price_cents, minimum_cents, terms: price.terms, service, routing };
  }

  create(request: Request, billing: Billing, params: CreateParams & SessionExtras, service = LOCAL) {
    if (service === AUTO) return createAnywhere(this.#context, request, billing, params);
    return perform(this.#context, createCall(this.#context, request, service, billing, params));
  }

  exec(request: Request, sandboxId: string, params: ExecParams) {
    return perform(this.#context, execCall(this.#context, request, sandboxId, params));
  }

  start(request: Request, sandboxId: string, params: StartParams & { manners?: Manners }) {
    return perform(this.#context, startCall(this.#context, request, sandboxId, params));
  }

  runCode(request: Request, sandboxId: string, params: CodeParams, onOutput?: OutputListener) {
    return runCode(this.#context, request, sandboxId, params, onOutput);
  }

  putService(request: Request, sandboxId: string, name: string, params: ServiceParams) {
    return perform(this.#context, serviceCall(this.#context, request, sandboxId, name, params));
  }

  update(request: Request, sandboxId: string, changes: UpdateRequest & UpdateExtras) {
    return perform(this.#context, updateCall(this.#context, request, sandboxId, changes));
  }

  close(request: Request, sandboxId: string) {
    return perform(this.#context, closeCall(this.#context, request, sandboxId));
  }

  /** `params` must have passed the action's schema in STATE_REQUESTS. */
  changeState(request: Request, action: StateAction, sandboxId: string, params: object) {
    return perform(this.#context, stateCall(this.#context, request, action, sandboxId, params));
  }

  overview(key: Key, scope: Scope) {
    return overviewFor(this.#context, this.metrics, key, scope);
  }

  prune(caller: Key) {
    return pruneAssets(this.#context, caller);
  }

  /** The owner's work on the server itself, as a free call in the history. */
  administer(caller: Key, action: string, run: () => Promise<void>) {
    return performFree<void>(this.#context, caller, action, async () => {
      requireOwner(caller);
      return { run };
    });
  }

  async nodes(key: Key): Promise<NodeList> {
    requireOwner(key);
    await keepPace(this.#context, key);
    return { nodes: (await serviceOf(this.#context, LOCAL).provider.nodes?.list()) ?? [] };
  }

  async diskUsage(key: Key): Promise<DiskUsage> {
    await keepPace(this.#context, key);
    return diskUsage(this.#context, key);
  }

  /** `work` includes any streaming, so the history shows how a transfer ended and not only that it began. */
  async operate<Result>(
    key: Key,
    operation: Operation,
    work: (computer: Computer, setting: Setting) => Promise<Result>,
  ): Promise<Result> {
    const context = this.#context;
    const { sandboxId, action, detail } = operation;
    const call = onSandbox<Result, Result>(
      context,
      { key, terms: {} },
      { action: action ?? "", sandboxId },
      (sandbox) => {
        const { service } = requireRunning(context, sandbox);
        return {
          service,
          price: FREE,
          detail,
          run: () => whileAwake(context, sandbox, () => work(computerOf(context, sandbox), settingOf(sandbox))),
        };
      },
    );
    if (action) return (await perform(context, call)).data;
    return (await this.#planOnly(call)).run();
  }

  async info(key: Key, sandboxId: string): Promise<SandboxInfo> {
    await keepPace(this.#context, key);
    return describe(this.#context, await ownSandbox(this.#context, key, sandboxId));
  }

  async list(key: Key, query: SandboxQuery & Scope): Promise<SandboxList> {
    await keepPace(this.#context, key);
    const keyId = await scopeOf(this.#context, key, query);
    const found = await listSandboxes(this.#context.store.db, keyId, { ...query, limit: query.limit + 1 });
    const [page, next_cursor] = pageOf(found, query.limit, (sandbox) => sandbox.id);
    return { sandboxes: await Promise.all(page.map((sandbox) => describe(this.#context, sandbox))), next_cursor };
  }

  async connections(key: Key, sandboxId: string, query: ConnectionQuery): Promise<ConnectionList> {
    await keepPace(this.#context, key);
    await ownSandbox(this.#context, key, sandboxId);
    await collectConnections(this.#context);
    const found = await listConnections(this.#context.store.db, sandboxId, { ...query, limit: query.limit + 1 });
    const [connections, next_cursor] = pageOf(found, query.limit, (connection) => connection.connection_id);
    return { connections, next_cursor };
  }

  /** Outside the key's rate, so that a caller who is refused can always learn why. */
  async account(key: Key): Promise<Account> {
    return describeKey(this.#context.store.db, key, this.#context.nowMs());
  }

  services(key: Key): Promise<ServiceList> {
    return listServices(this.#context, key);
  }

  /** With no `login`, it forgets the service's token. */
  connectService(key: Key, service: string, login: Login | undefined) {
    return storeLogin(this.#context, key, service, login);
  }

  useStoredLogins(): Promise<void> {
    return useStoredLogins(this.#context);
  }

  allowsNetwork(key: Key, network: Network): boolean {
    return widerThanKey(key, network) === undefined;
  }

  requireOwner(key: Key): void {
    requireOwner(key);
  }

  /** Logs what is not one of ours, and keeps its details from the caller. */
  explain(error: unknown): CorralError {
    return asCorralError(this.#context, error);
  }

  async hasSandboxes(): Promise<boolean> {
    // An end that a provider has not confirmed must go on being tried.
    const isOwed = [...this.#context.services.values()].some(({ provider }) => provider.hosting?.isEnding);
    const isBusy = this.#context.builds.isBusy || this.#context.runningCalls.size > 0;
    return isOwed || isBusy || (await liveSandboxIds(this.#context.store.db)).length > 0;
  }

  async closeAll(): Promise<void> {
    const context = this.#context;
    await context.builds.stop();
    await forEachLive(context, await liveSandboxIds(context.store.db), (live) =>
      endSandbox(context, live, "terminated"),
    );
    if ((await liveSandboxIds(context.store.db)).length > 0) {
      throw new CorralError(
        "internal",
        "Some sandboxes could not be ended. The server's log has the cause; check its disk.",
      );
    }
  }

  /** One round of the timers. */
  tick(): Promise<void> {
    return attendToDue(this.#context);
  }

  /** `isFirst` is for a server that has just taken its machine over. */
  reconcile(isFirst = true): Promise<void> {
    return reconcile(this.#context, isFirst);
  }

  applyRetention(): Promise<void> {
    return applyRetention(this.#context, this.#stopping.signal);
  }

  startTimers(): void {
    this.#timers = runTimers(this.#context, this, this.#stopping.signal);
  }

  /** Gives calls under way `graceMs` to end. The timers stop only then, since those calls' leases must be renewed. */
  async stop(graceMs: number, isAnswering = () => false): Promise<void> {
    const { builds, runningCalls } = this.#context;
    const deadlineMs = Date.now() + graceMs;
    const drain = async () => {
      while ((runningCalls.size > 0 || isAnswering()) && Date.now() < deadlineMs) await sleep(10);
    };
    this.events.end();
    await Promise.race([builds.stop(), sleep(Math.max(graceMs, LEAST_BUILD_GRACE_MS), null, { ref: false })]);
    await drain();
    this.#stopping.abort();
    await this.#timers;
    await drain();
    await collectConnections(this.#context);
  }

  /** For what is not recorded: policy and the key's rate still apply. */
  async #planOnly<Result, Data>(call: Call<Result, Data>): Promise<Plan<Result, Data>> {
    await keepPace(this.#context, call.caller);
    const plan = await call.plan();
    requirePolicy(this.#context, call.caller, plan);
    return plan;
  }
}

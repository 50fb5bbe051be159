import { describeKey, type Key } from "../billing/index.ts";
import type { ServiceList } from "../contract/accounts.ts";
import type { ExecParams, StartParams } from "../contract/commands.ts";
import type { Manners } from "../contract/computer.ts";
import type { CorralError } from "../contract/errors.ts";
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
import type { ConnectionQuery, SandboxQuery } from "../sandboxes/index.ts";
import { authenticate } from "./authentication.ts";
import { Books } from "./books.ts";
import { closeCall, createCall, execCall, type Request, serviceCall, startCall, updateCall } from "./calls.ts";
import { CodeContexts } from "./code-contexts.ts";
import type { Context, GatewayOptions } from "./context.ts";
import { Directory } from "./directory.ts";
import { collectConnections } from "./egress.ts";
import { Events } from "./events.ts";
import { performFree } from "./free-call.ts";
import { storeLogin, useStoredLogins } from "./hosted/logins.ts";
import { createAnywhere } from "./hosted/routing.ts";
import { ImageCalls } from "./images.ts";
import { type OutputListener, runCode } from "./interpreter.ts";
import { KeySecrets } from "./key-secrets.ts";
import { connectionList, nodeList, sandboxInfo, sandboxList } from "./listings.ts";
import { requireOwner, type Scope } from "./lookup.ts";
import { Metrics } from "./metrics.ts";
import { newContext } from "./new-context.ts";
import { type Operation, operate, type Work } from "./operate.ts";
import { overviewFor } from "./overview.ts";
import { asCorralError, keepPace, perform } from "./path.ts";
import { PaymentDesk } from "./payments/desk.ts";
import { widerThanKey } from "./policy.ts";
import { Previews } from "./previews.ts";
import { purchase, quote } from "./purchase.ts";
import { reconcile } from "./reconciliation.ts";
import { Relay } from "./relay.ts";
import { applyRetention } from "./retention.ts";
import { runTimers } from "./schedule.ts";
import { SecretCalls } from "./secrets.ts";
import { listServices } from "./services.ts";
import { awaitCalls, closeAll, hasSandboxes, stopBuilds } from "./shutdown.ts";
import { SignIns } from "./sign-ins.ts";
import { SnapshotCalls } from "./snapshot-calls.ts";
import { diskUsage, pruneAssets } from "./space.ts";
import { stateCall } from "./state-calls.ts";
import { Templates } from "./templates/calls.ts";
import { attendToDue } from "./timers.ts";
import { Tokens } from "./tokens.ts";
import { Volumes } from "./volumes.ts";

export type { Key, Request };

/** All that an edge can ask for. The work itself is in the files beside this one. */
export class Gateway {
  readonly books: Books;
  readonly codeContexts: CodeContexts;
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
    this.#context = newContext(options);
    this.books = new Books(this.#context);
    this.codeContexts = new CodeContexts(this.#context);
    this.directory = new Directory(this.#context);
    this.events = new Events(this.#context);
    this.images = new ImageCalls(this.#context);
    this.keySecrets = new KeySecrets(this.#context);
    this.payments = new PaymentDesk(this.#context);
    this.relay = new Relay(options.store.peers, options.log);
    this.templates = new Templates(this.#context);
    this.metrics = new Metrics(this.#context);
    this.secrets = new SecretCalls(this.#context);
    this.signIns = new SignIns(this.#context);
    this.snapshots = new SnapshotCalls(this.#context);
    this.tokens = new Tokens(this.#context);
    this.previews = new Previews(this.#context, this.tokens);
    this.volumes = new Volumes(this.#context);
  }

  authenticate(secret: string | undefined, options?: { mayBeUnpaid: boolean }): Promise<Key> {
    return authenticate(this.#context, secret, options?.mayBeUnpaid);
  }

  run(request: Request, run: RunRequest): Promise<Receipt<unknown>> {
    return purchase(this.#context, request, run);
  }

  quote(request: Request, run: RunRequest): Promise<Quote> {
    return quote(this.#context, request, run);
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

  nodes(key: Key): Promise<NodeList> {
    return nodeList(this.#context, key);
  }

  async diskUsage(key: Key): Promise<DiskUsage> {
    await keepPace(this.#context, key);
    return diskUsage(this.#context, key);
  }

  operate<Result>(key: Key, operation: Operation, work: Work<Result>): Promise<Result> {
    return operate(this.#context, key, operation, work);
  }

  info(key: Key, sandboxId: string): Promise<SandboxInfo> {
    return sandboxInfo(this.#context, key, sandboxId);
  }

  list(key: Key, query: SandboxQuery & Scope): Promise<SandboxList> {
    return sandboxList(this.#context, key, query);
  }

  connections(key: Key, sandboxId: string, query: ConnectionQuery): Promise<ConnectionList> {
    return connectionList(this.#context, key, sandboxId, query);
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

  hasSandboxes(): Promise<boolean> {
    return hasSandboxes(this.#context);
  }

  closeAll(): Promise<void> {
    return closeAll(this.#context);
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
    const untilMs = Date.now() + graceMs;
    this.events.end();
    await stopBuilds(this.#context, graceMs);
    await awaitCalls(this.#context, untilMs, isAnswering);
    this.#stopping.abort();
    await this.#timers;
    await awaitCalls(this.#context, untilMs, isAnswering);
    await collectConnections(this.#context);
  }
}

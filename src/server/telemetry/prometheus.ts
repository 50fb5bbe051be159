/** The metrics. Every label's values come from the code, never from a caller, so the number of series is bounded. */
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { dayOf, monthOf } from "../../billing/index.ts";
import { SandboxState } from "../../contract/sandboxes.ts";
import type { CallReport } from "../../contract/telemetry.ts";
import { toCents } from "../../contract/units.ts";
import { shownState } from "../../sandboxes/index.ts";
import type { Db } from "../../store/store.ts";
import { packageVersion } from "../package-root.ts";
import type { Recorder, RequestReport } from "./reports.ts";

const BUCKETS_S = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30, 300];

export interface Sources {
  db: Db;
  poolReady(): number;
  freeDiskBytes: (() => number) | undefined;
}

export class Prometheus implements Recorder {
  readonly #registry = new Registry();
  readonly #requests = this.#counter("http_requests_total", "Requests answered", ["method", "route", "status"]);
  readonly #requestTimes = this.#histogram("http_request_duration_seconds", "To a reply's end", ["method", "route"]);
  readonly #calls = this.#counter("calls_total", "Calls that have ended", ["service", "action", "outcome"]);
  readonly #callErrors = this.#counter("call_errors_total", "Calls that were refused or failed", ["error"]);
  readonly #callTimes = this.#histogram("call_duration_seconds", "Of calls that ran", ["service", "action"]);
  readonly #sandboxes = this.#gauge("sandboxes", "Live sandboxes", ["service", "state"]);
  readonly #spent = this.#gauge("month_spent_cents", "Charged to all keys in this UTC month", ["service"]);
  readonly #held = this.#gauge("held_cents", "Held for calls and sessions", ["service"]);
  readonly #pool = this.#gauge("pool_ready", "Sandboxes booted and waiting for a create", []);
  readonly #freeDisk = this.#gauge("disk_free_bytes", "On the home's file system", []);
  #hasBeenScraped = false;

  constructor() {
    this.#gauge("build_info", "Always 1", ["version"]).set({ version: packageVersion }, 1);
  }

  request({ method, route, status, durationMs }: RequestReport): void {
    this.#requests.inc({ method, route, status });
    this.#requestTimes.observe({ method, route }, durationMs / 1000);
  }

  call({ service, action, outcome, error, durationMs }: CallReport): void {
    this.#calls.inc({ service, action, outcome });
    if (error) this.#callErrors.inc({ error });
    if (outcome !== "refused") this.#callTimes.observe({ service, action }, durationMs / 1000);
  }

  async scrape({ db, poolReady, freeDiskBytes }: Sources): Promise<string> {
    // Watching the event loop wakes the server ten times a second, so it waits until somebody looks.
    if (!this.#hasBeenScraped) collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 100 });
    this.#hasBeenScraped = true;
    const live = await db
      .selectFrom("sandboxes")
      .select(({ fn }) => ["service", "state", "state_reason", fn.countAll<number>().as("count")])
      .where("ended_at_ms", "is", null)
      .groupBy(["service", "state", "state_reason"])
      .execute();
    // A range, which the table's key serves.
    const ofServices = db.selectFrom("balances").where("account", ">", "service:").where("account", "<", "service;");
    const balances = await ofServices.selectAll().execute();

    for (const gauge of [this.#sandboxes, this.#spent, this.#held]) gauge.reset();
    // An alert cannot tell a series that is absent from a server that is.
    for (const state of SandboxState.exclude(["ended"]).options) this.#sandboxes.set({ service: "local", state }, 0);
    for (const gauge of [this.#spent, this.#held]) gauge.set({ service: "local" }, 0);
    for (const row of live) this.#sandboxes.inc({ service: row.service, state: shownState(row) }, row.count);
    for (const { account, period, credits_held_micros, credits_posted_micros } of balances) {
      const labels = { service: account.slice("service:".length) };
      this.#held.inc(labels, toCents(credits_held_micros));
      if (period === monthOf(dayOf(Date.now()))) this.#spent.set(labels, toCents(credits_posted_micros));
    }
    this.#pool.set(poolReady());
    if (freeDiskBytes) this.#freeDisk.set(freeDiskBytes());
    else this.#freeDisk.remove();
    return this.#registry.metrics();
  }

  #definition(name: string, help: string, labelNames: string[]) {
    return { name: `corral_${name}`, help: `${help}.`, labelNames, registers: [this.#registry] };
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter(this.#definition(name, help, labelNames));
  }

  #gauge(name: string, help: string, labelNames: string[]): Gauge {
    return new Gauge(this.#definition(name, help, labelNames));
  }

  #histogram(name: string, help: string, labelNames: string[]): Histogram {
    return new Histogram({ ...this.#definition(name, help, labelNames), buckets: BUCKETS_S });
  }
}

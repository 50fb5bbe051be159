/** Gives each request an id, and tells the log, the metrics and the traces of each request and call. */
import { randomUUID } from "node:crypto";
import type { RequestListener, ServerResponse } from "node:http";
import type { Logger } from "../../contract/logger.ts";
import {
  type CallReport,
  currentRequest,
  REQUEST_ID_HEADER,
  type RequestNotes,
  requests,
} from "../../contract/telemetry.ts";
import type { Config } from "../config-schema.ts";
import type { Prometheus, Sources } from "./prometheus.ts";
import type { Recorder, RequestReport, Tracer } from "./reports.ts";

const CALLERS_ID = /^[\w.:@=+/-]{1,128}$/;
const METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/** As nginx logs a caller who left before the reply. */
const CALLER_LEFT = 499;
const BACKLOG_REPORTS = 1000;

export class Telemetry {
  readonly #log: Logger;
  readonly #tracer: Tracer | undefined;
  readonly #open = new Set<ServerResponse>();
  /** The library that counts is slow to load, so reports wait here until a scrape, or until they are many. */
  readonly #backlog: ((recorder: Recorder) => void)[] = [];
  #loading: Promise<Prometheus> | undefined;
  #prometheus: Prometheus | undefined;

  private constructor(log: Logger, tracer: Tracer | undefined) {
    this.#log = log;
    this.#tracer = tracer;
  }

  static async start(config: Config, log: Logger): Promise<Telemetry> {
    const { url } = config.traces;
    return new Telemetry(log, url ? (await import("./traces.ts")).startTracing(url, config, log) : undefined);
  }

  /** Whether a reply is still owed, or on its way out. A stream that has begun is not: its reader takes it up again. */
  get isAnswering(): boolean {
    return [...this.#open].some((outgoing) => !outgoing.headersSent || outgoing.writableEnded);
  }

  /** `route` stands until the edge names a closer one. */
  observe(route: string, respond: RequestListener): RequestListener {
    return (incoming, outgoing) => {
      const startedMs = performance.now();
      const given = incoming.headers[REQUEST_ID_HEADER];
      const id = typeof given === "string" && CALLERS_ID.test(given) ? given : randomUUID();
      const notes: RequestNotes = { id, route, isAnswered: false };
      const span = this.#tracer?.begin(notes, incoming.headers);
      outgoing.setHeader(REQUEST_ID_HEADER, id);
      this.#open.add(outgoing);
      outgoing.once("close", () => {
        this.#open.delete(outgoing);
        // A call whose caller has left may go on, and is still this request's.
        notes.isAnswered = outgoing.writableFinished;
        const method = METHODS.find((known) => known === incoming.method) ?? "OTHER";
        const status = outgoing.headersSent ? outgoing.statusCode : CALLER_LEFT;
        const report = { ...notes, method, status, durationMs: performance.now() - startedMs };
        span?.end(report);
        this.#recordRequest(report);
        this.#logRequest(report, span?.traceId);
      });
      requests.run(notes, respond, incoming, outgoing);
    };
  }

  readonly onCall = (report: CallReport): void => {
    this.#tracer?.call(report, currentRequest());
    this.#record((recorder) => recorder.call(report));
  };

  async *scrape(sources: Sources): AsyncGenerator<Uint8Array> {
    yield Buffer.from(await (await this.#load()).scrape(sources));
  }

  async stop(): Promise<void> {
    await this.#tracer?.stop();
  }

  /** A method of its own, so that what waits in the backlog holds the report and not the whole request. */
  #recordRequest(report: RequestReport): void {
    this.#record((recorder) => recorder.request(report));
  }

  #record(record: (recorder: Recorder) => void): void {
    if (this.#prometheus) record(this.#prometheus);
    else if (this.#backlog.push(record) % BACKLOG_REPORTS === 0) {
      this.#load().catch((err: unknown) =>
        this.#log.error({ err, lost: this.#backlog.splice(0).length }, "cannot count"),
      );
    }
  }

  #load(): Promise<Prometheus> {
    this.#loading ??= import("./prometheus.ts").then(({ Prometheus }) => {
      this.#prometheus = new Prometheus();
      for (const record of this.#backlog.splice(0)) record(this.#prometheus);
      return this.#prometheus;
    });
    return this.#loading;
  }

  #logRequest(report: RequestReport, trace_id: string | undefined): void {
    const { id, method, route, status, durationMs, keyName, sandboxId, transactionId, error } = report;
    const level = status >= 500 ? "warn" : status >= 400 ? "info" : "debug";
    const fields = {
      ...{ request_id: id, trace_id, method, route, status, duration_ms: Math.round(durationMs), error },
      ...{ key: keyName, sandbox: sandboxId, call: transactionId },
    };
    this.#log[level](fields, "request");
  }
}

import { Turns } from "../sandboxes/index.ts";
import type { Context, GatewayOptions } from "./context.ts";
import { Marks } from "./marks.ts";
import { Pace } from "./pace.ts";
import { Porters } from "./porters.ts";
import { Tally } from "./tally.ts";
import { Builds } from "./templates/builds.ts";

export function newContext(options: GatewayOptions): Context {
  const { peers } = options.store;
  const context: Context = {
    ...options,
    turns: new Turns(peers),
    pace: new Pace(),
    runningCalls: new Set(),
    absences: new Map(),
    runningPayments: new Marks(peers),
    unrecorded: new Marks(peers),
    unsavedConnections: new Map(),
    callsInside: new Tally(),
    loans: new Map(),
    builds: new Builds(() => context, peers),
    porters: new Porters(() => context),
  };
  return context;
}

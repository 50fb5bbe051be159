/** What a server, a replica and a worker all do from their start until they are told to stop. */
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Logger } from "../contract/logger.ts";
import { tryLock } from "../store/store.ts";
import type { Config } from "./config-schema.ts";
import { LOCK_FILE } from "./home-names.ts";
import { claimHome, rootlessUid } from "./rootless.ts";
import type { Report } from "./setup/index.ts";
import { openLog } from "./telemetry/log.ts";

export interface Life extends Disposable {
  log: Logger;
  stop(because: string): void;
  /** Resolves to why. */
  stopped: Promise<string>;
}

/** Takes the home. Undefined if another process has it. */
export function beginLife(config: Config, report: Report): Life | undefined {
  mkdirSync(config.home, { recursive: true, mode: 0o700 });
  if (!config.database.url) claimHome(config.home, rootlessUid());
  const lock = tryLock(join(config.home, LOCK_FILE));
  if (!lock) return void report(`Another server is already running in ${config.home}. Stop it with \`corral down\`.`);
  // The database holds sandboxes' variables and commands.
  process.umask(0o077);
  const log = openLog(config);
  let stop = (_because: string) => {};
  const stopped = new Promise<string>((resolve) => (stop = resolve));
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, stop);
  // Dying would leave every sandbox frozen over one failed call; reconciliation repairs what that call left.
  process.on("unhandledRejection", (err) => log.error({ err }, "an error was not handled"));
  return { log, stop, stopped, [Symbol.dispose]: () => lock[Symbol.dispose]() };
}

import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";
import { freePorts } from "./ports.ts";

const DEBIAN_FOLDER = "/usr/lib/postgresql";
const START_LIMIT_MS = 120_000;
/** `immediate` is a crash: nothing is written out, and the next start recovers from the log. */
const SIGNALS = { fast: "SIGINT", immediate: "SIGQUIT" } as const;

export type StopMode = keyof typeof SIGNALS;
export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** Debian keeps the server's programs off the path. */
function program(name: string): string {
  const versions = existsSync(DEBIAN_FOLDER) ? readdirSync(DEBIAN_FOLDER).sort((a, b) => Number(b) - Number(a)) : [];
  return versions.map((version) => join(DEBIAN_FOLDER, version, "bin", name)).find(existsSync) ?? name;
}

/** PostgreSQL refuses to run as root. */
function unprivileged(): { uid?: number; gid?: number } {
  const idOf = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return process.getuid?.() === 0 ? { uid: idOf("-u"), gid: idOf("-g") } : {};
}

/** Runs statements on a connection of their own, and returns the rows. */
export async function queryOnce(url: string, text: string) {
  const client = new pg.Client({ connectionString: url, connectionTimeoutMillis: 30_000 }).on("error", () => {});
  await client.connect();
  try {
    return (await client.query(text)).rows;
  } finally {
    await client.end();
  }
}

/** Makes an empty database on the server of `url`, or a copy of the one named `template`. */
async function newDatabaseAt(url: string, template = "template1"): Promise<string> {
  const name = `test_${randomBytes(6).toString("hex")}`;
  await queryOnce(url, `create database ${name} template ${template}`);
  return new URL(`/${name}`, url).href;
}

/**
 * A real server on loopback, which ends with this process at the latest. Its databases are empty: see `migrateStore`.
 * Their collation is not bytewise, as most people's is not. Only `isDurable` makes it wait for the disk.
 */
export async function startPostgres({ isDurable = false } = {}) {
  const user = unprivileged();
  const folder = mkdtempSync(join(tmpdir(), "corral-postgres-"));
  const [data, passwordFile] = [join(folder, "data"), join(folder, "password")];
  const password = randomBytes(12).toString("hex");
  writeFileSync(passwordFile, password);
  if (user.uid) for (const path of [folder, passwordFile]) chownSync(path, user.uid, user.gid ?? 0);
  const options = { ...user, cwd: folder, env: { PATH: process.env.PATH } };
  const account = ["--username=corral", `--pwfile=${passwordFile}`, "--auth=scram-sha-256"];
  const locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"];
  await promisify(execFile)(program("initdb"), [data, "--no-sync", ...account, ...locale], options);
  const [port] = await freePorts(1);
  const url = `postgres://corral:${password}@127.0.0.1:${port}/postgres`;
  const settings = {
    ...{ port, listen_addresses: "127.0.0.1", unix_socket_directories: "" },
    ...{ fsync: isDurable, shared_buffers: "32MB", dynamic_shared_memory_type: "mmap" },
  };
  const flags = Object.entries(settings).map(([name, value]) => `--${name}=${value}`);
  let server: ChildProcess | undefined;
  const isRunning = () => server?.exitCode === null && server.signalCode === null;

  async function start(): Promise<void> {
    if (isRunning()) return;
    let output = "";
    const command = ["--pdeathsig=QUIT", program("postgres"), "-D", data, ...flags];
    server = spawn("setpriv", command, { ...options, stdio: ["ignore", "ignore", "pipe"] });
    server.stderr?.on("data", (chunk) => (output = (output + chunk).slice(-4000)));
    for (const deadline = Date.now() + START_LIMIT_MS; isRunning() && Date.now() < deadline; await sleep(50)) {
      if (await queryOnce(url, "select").catch(() => false)) return;
    }
    throw new Error(`PostgreSQL did not start:\n${output}`);
  }

  /** It stays down until `start`. */
  async function halt(mode: StopMode = "fast"): Promise<void> {
    if (server && isRunning() && server.kill(SIGNALS[mode])) await once(server, "exit");
  }

  async function stop(): Promise<void> {
    await halt("immediate");
    rmSync(folder, { recursive: true, force: true });
  }

  await start().catch((error) => stop().then(() => Promise.reject(error)));
  const restart = (mode: StopMode = "fast") => halt(mode).then(start);
  return { url, newDatabase: () => newDatabaseAt(url), halt, start, restart, stop, [Symbol.asyncDispose]: stop };
}

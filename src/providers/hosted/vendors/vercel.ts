import { Writable } from "node:stream";
import type { NetworkPolicy, Session } from "@vercel/sandbox";
import { z } from "zod";
import { CorralError, messageOf } from "../../../contract/errors.ts";
import type { HostedNetwork } from "../../../contract/hosted.ts";
import { DAY_MS, KIB } from "../../../contract/units.ts";
import { type Account, type Adapter, kindOf, MAX_REPLY_BYTES, RemoteError, type Vendor } from "../vendor.ts";
import { leastOf, url, waitUntil, wholeSeconds } from "./shared.ts";

const Settings = z.strictObject({
  url,
  team_id: z.string().min(1),
  project_id: z.string().min(1),
  image: z.string().min(1).optional(),
});
type Settings = z.infer<typeof Settings>;

/** The disk is 32 GB, whatever the size. */
const size = (vcpus: number) => ({ vcpus, memoryMib: vcpus * 2 * KIB, diskMib: 29 * KIB });
const USUAL = size(2);
const SIZES = [1, 2, 4, 6, 8].map(size);
const COMMAND_MS = 55_000;
const PAGE_SIZE = 50;

const hasEnded = (status: Session["status"]) => ["stopped", "failed", "aborted"].includes(status);

function policyFor(network: HostedNetwork): NetworkPolicy {
  if (network.kind === "none") return "deny-all";
  if (network.kind === "list") return { allow: network.names, subnets: { allow: network.ranges } };
  if (network.deniedRanges.length === 0) return "allow-all";
  // Any rule makes it refuse what is not allowed. A denied range wins over both of these.
  return { allow: ["*"], subnets: { allow: ["0.0.0.0/0"], deny: network.deniedRanges } };
}

/** The SDK has no option for its address or its retries. It tries again after any failure but an abort. */
function singleAttempts(baseUrl = "https://vercel.com"): typeof fetch {
  const asAbort = (error: RemoteError) => Object.assign(error, { name: "AbortError" });
  return async (address, { method, headers, body, signal } = {}) => {
    const { pathname, search } = new URL(String(address));
    const request = { method, headers, body, signal, redirect: "error" } as const;
    const response = await fetch(`${baseUrl.replace(/\/$/, "")}${pathname}${search}`, request).catch((cause: Error) => {
      throw asAbort(new RemoteError("unclear", messageOf(cause.cause ?? cause), { cause }));
    });
    if (response.status !== 429 && response.status < 500) return response;
    const words = await response.text().catch(() => "");
    throw asAbort(RemoteError.fromStatus(response.status, `${response.status} ${words}`));
  };
}

/** A sandbox's name is also its id. */
async function connect({ token, settings, prefix }: Account<Settings>): Promise<Adapter> {
  // The SDK would take the team from such a token, and swap the token for one from a variable or a file.
  if (token.split(".").length === 3) {
    throw new CorralError("invalid_request", "That is an OIDC token, which soon expires. Give a Vercel access token.");
  }
  const { Sandbox, APIError } = await import("@vercel/sandbox");
  const login = {
    token,
    teamId: settings.team_id,
    projectId: settings.project_id,
    fetch: singleAttempts(settings.url),
  };
  /** A call on a Sandbox starts it again if it has stopped, with a new deadline. A call on its session never does. */
  const sessions = new Map<string, Session>();

  function fail(error: unknown): never {
    throw error instanceof APIError ? RemoteError.fromStatus(error.response.status, error) : error;
  }
  const look = (name: string) => Sandbox.get({ ...login, name, resume: false }).catch(fail);
  async function sessionOf(name: string): Promise<Session> {
    const session = sessions.get(name) ?? (await look(name)).currentSession();
    sessions.set(name, session);
    return session;
  }

  return {
    async create({ name, shape, network, deadlineInMs }) {
      // A persistent one would leave a snapshot, which is billed, each time that it stops.
      const order = { name, persistent: false, image: settings.image, resources: { vcpus: shape.vcpus } };
      const limits = { timeout: wholeSeconds(deadlineInMs) * 1000, networkPolicy: policyFor(network) };
      return (await Sandbox.create({ ...login, ...order, ...limits }).catch(fail)).name;
    },
    ready: (name) =>
      waitUntil("running", async () => {
        const { status } = await look(name);
        if (hasEnded(status)) throw new RemoteError("gone", `its status is ${status}`);
        return status === "running";
      }),
    async *list() {
      try {
        // A prefix counts only in a list that is sorted by name.
        const query = { namePrefix: prefix, sortBy: "name", limit: PAGE_SIZE } as const;
        for await (const { name, status } of await Sandbox.list({ ...login, ...query })) {
          if (!hasEnded(status)) yield { remoteId: name, name };
        }
      } catch (error) {
        fail(error);
      }
    },
    async status(name) {
      const sandbox = await look(name);
      if (!hasEnded(sandbox.status)) return "running";
      // Nothing asks about it again, and its record would stay in the project for good.
      sessions.delete(name);
      await sandbox.delete({ deleteOrphanSnapshots: true }).catch(fail);
      return "gone";
    },
    forget: (name) => void sessions.delete(name),
    async terminate(name) {
      sessions.delete(name);
      const sandbox = await look(name);
      // Once deleted it can no longer be looked at, so it is stopped first. One that is stopping may refuse.
      const unlessOver = (error: unknown) => ["gone", "refused"].includes(kindOf(error)) || Promise.reject(error);
      if (!hasEnded(sandbox.status)) await sandbox.currentSession().stop().catch(fail).catch(unlessOver);
      await sandbox.delete({ deleteOrphanSnapshots: true }).catch(fail);
    },
    async exec(name, script) {
      const session = await sessionOf(name);
      const flood = new AbortController();
      const printed: Buffer[] = [];
      let sizeBytes = 0;
      // The SDK keeps both streams in memory, so both count.
      const into = (kept: Buffer[]) =>
        new Writable({
          write(piece: Buffer, _, done) {
            kept.push(piece);
            sizeBytes += piece.length;
            if (sizeBytes >= MAX_REPLY_BYTES) flood.abort();
            done();
          },
        });
      const command = { cmd: "sh", args: ["-c", script], timeoutMs: COMMAND_MS, signal: flood.signal };
      await session
        .runCommand({ ...command, stdout: into(printed), stderr: into([]) })
        .catch((error: unknown) => flood.signal.aborted || fail(error));
      return Buffer.concat(printed).toString("utf8", 0, MAX_REPLY_BYTES);
    },
    writeFile: async (name, path, content) => (await sessionOf(name)).writeFiles([{ path, content }]).catch(fail),
    async *readFile(name, path) {
      const content = await (await sessionOf(name)).readFile({ path }).catch(fail);
      if (!content) throw new RemoteError("refused", "the file is not there");
      yield* content as AsyncIterable<Uint8Array>;
    },
    setNetwork: async (name, network) =>
      (await sessionOf(name)).update({ networkPolicy: policyFor(network) }).catch(fail),
  };
}

export const vercel: Vendor<Settings> = {
  name: "vercel",
  title: "Vercel",
  packages: ["@vercel/sandbox@3.9.1"],
  isolation: "vm",
  abilities: {
    ...{ gpus: [], images: false, network: ["none", "names", "ranges", "deny", "changes"] },
    // Its snapshot ends the session, and its deadline can be put off but never brought forward.
    ...{ pause: false, stop: false, snapshots: "none", deadline: "fixed" },
  },
  maxShape: size(8),
  maxLifetimeMs: DAY_MS,
  guardsNames: true,
  settings: Settings,
  shapeFor: (asked) => leastOf(SIZES, asked, USUAL),
  connect,
};

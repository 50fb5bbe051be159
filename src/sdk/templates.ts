import { CorralError, type ErrorCode } from "../contract/errors.ts";
import type { Receipt } from "../contract/purchase.ts";
import type * as wire from "../contract/templates.ts";
import { undoOnAbort } from "./abort.ts";
import { chunksOf, type Data } from "./bytes.ts";
import { camelKeys, snakeKeys } from "./casing.ts";
import type { Api } from "./http/api.ts";
import { Backoff, isPassing } from "./http/retry.ts";
import { type CallOptions, checkName, checkOptions, PURCHASE_OPTIONS, type PurchaseOptions } from "./options.ts";
import { platform } from "./platform.ts";
import type { Command } from "./types/guest.ts";
import type { Network } from "./types/network.ts";
import { type InputFiles, inlineFiles } from "./wire.ts";

/** `run` is root's until a `user` step. */
export type BuildStep =
  | { type: "run"; command: Command; user?: string }
  | { type: "copy"; from: string | readonly string[]; to: string; owner?: string; mode?: number }
  | { type: "env"; env: Record<string, string>; expand?: boolean }
  | { type: "workdir"; path: string }
  | { type: "user"; user: string };

export interface BuildLogLine {
  offset: number;
  at: string;
  step: number;
  stream: "corral" | "stdout" | "stderr";
  text: string;
}

export interface FollowBuildOptions extends CallOptions {
  onLog?: (line: BuildLogLine) => void | Promise<void>;
}

export interface StartBuildOptions extends PurchaseOptions {
  /** A Dockerfile's text. With neither this nor `steps`, it is the `Dockerfile` in the `context` folder. */
  dockerfile?: string;
  buildArgs?: Record<string, string>;
  steps?: readonly BuildStep[];
  /** What `steps` start from: `base` by default. */
  fromTemplate?: string;
  fromImage?: string;
  imageSecret?: string;
  /** What is copied from: a folder on this machine, less what its `.dockerignore` names, or the bytes of a tar. */
  context?: Data;
  /** In place of `context`. */
  files?: InputFiles;
  /** Runs in every sandbox, which starts from its warmed memory. */
  startCommand?: Command;
  /** Is repeated until it exits with 0. The memory is taken then. */
  readyCommand?: Command;
  readyTimeoutMs?: number;
  tags?: readonly string[];
  /** These three are for the build, and are the defaults of the template's sandboxes. */
  vcpus?: number;
  memoryMib?: number;
  diskMib?: number;
  /** These two are for the build alone. Its network is by default the widest that the key may have. */
  network?: Network;
  secrets?: string[];
  /** For the whole build: an hour by default. */
  timeoutMs?: number;
  noCache?: boolean;
}

export interface BuildOptions extends StartBuildOptions, FollowBuildOptions {}

export interface BuildInfo {
  buildId: string;
  name: string;
  keyName: string;
  state: "building" | "ready" | "failed";
  error: ErrorCode | null;
  message: string | null;
  step: number;
  costCents: number;
  createdAt: string;
  endedAt: string | null;
}

export interface TemplateInfo {
  name: string;
  tag: string;
  /** Null for one that ships with Corral. */
  keyName: string | null;
  buildId: string | null;
  /** Sandboxes of its shape start from warmed memory. */
  hasMemory: boolean;
  vcpus: number;
  memoryMib: number;
  diskMib: number;
  sizeBytes: number;
  createdAt: string | null;
  /** For its storage so far. */
  costCents: number;
}

export interface TemplatesOfOptions extends CallOptions {
  /** For the owner: another key's name. A list also takes `"*"` for all. */
  key?: string;
}

const START_OPTIONS = [
  ...["dockerfile", "buildArgs", "steps", "fromTemplate", "fromImage", "imageSecret", "context", "files", "tags"],
  ...["startCommand", "readyCommand", "readyTimeoutMs", "vcpus", "memoryMib", "diskMib", "network", "secrets"],
  ...["timeoutMs", "noCache", ...PURCHASE_OPTIONS],
] as const;

const templateRoute = (name: string) =>
  `/templates/${`${name}`
    .split(":")
    .map((part) => checkName("template", part))
    .join(":")}`;
const buildRoute = (buildId: string) => `/builds/${checkName("build", buildId)}`;

/**
 * This key's templates. `Sandbox.create({ template })` starts from one.
 *
 * @example
 * await new Corral().templates.build("charts", { steps: [{ type: "run", command: "pip install matplotlib" }] });
 */
export class Templates {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Resolves once the template is ready, and throws if its build fails. Aborting cancels the build. */
  async build(name: string, options: BuildOptions = {}): Promise<BuildInfo> {
    checkOptions("templates.build", options, [...START_OPTIONS, "onLog"]);
    const { onLog, signal, ...rest } = options;
    const { buildId } = await this.start(name, { ...rest, signal });
    return this.follow(buildId, { onLog, signal }).catch(async (error: unknown) => {
      if (signal?.aborted) await this.cancel(buildId).catch(() => {});
      throw error;
    });
  }

  /** Resolves once the build has started. It goes on by itself. */
  async start(name: string, options: StartBuildOptions = {}): Promise<BuildInfo> {
    checkOptions("templates.start", options, START_OPTIONS);
    const { context, files, signal, ...fields } = options;
    const disk = typeof context === "string" ? await platform.localDisk() : undefined;
    const isInFolder = disk && fields.dockerfile === undefined && fields.steps === undefined;
    if (isInFolder) fields.dockerfile = await disk.readDockerfile(`${context}/Dockerfile`);
    // A folder may be large, and is not sent to a build that would not look at it.
    const copies =
      /^\s*(copy|add)\b/im.test(fields.dockerfile ?? "") || fields.steps?.some(({ type }) => type === "copy");
    const tar = context !== undefined && copies ? (disk?.packContext(`${context}`) ?? chunksOf(context)) : undefined;
    const uploaded =
      tar && (await this.#api.json<Receipt<wire.UploadedContext>>("POST", "/build-contexts", { body: tar, signal }));
    const json = { name, ...snakeKeys(fields), files: inlineFiles(files), context: uploaded?.data.context };
    const start = async (signal?: AbortSignal) =>
      camelKeys((await this.#api.json<Receipt<wire.BuildInfo>>("POST", "/builds", { json, signal })).data);
    return undoOnAbort(start, ({ buildId }, signal) => this.cancel(buildId, { signal }), signal);
  }

  /** Reads a build's log from its start, and ends as `build` does. Aborting only stops the reading. */
  async follow(buildId: string, options: FollowBuildOptions = {}): Promise<BuildInfo> {
    checkOptions("templates.follow", options, ["onLog", "signal"]);
    const build = await this.#readLog(buildId, options);
    if (build.state === "ready") return build;
    throw new CorralError(build.error ?? "build_failed", `${build.message}`);
  }

  async #readLog(buildId: string, { onLog, signal }: FollowBuildOptions): Promise<BuildInfo> {
    const route = `${buildRoute(buildId)}/logs`;
    const backoff = new Backoff(this.#api.reconnectMs);
    for (let offset = 0; ; ) {
      try {
        const reply = await this.#api.open("GET", route, { query: { offset }, signal });
        for await (const event of reply.events<wire.BuildEvent>(() => backoff.reset())) {
          if (event.type === "end") return camelKeys(event.build);
          const { type: _, ...line } = event;
          offset = line.offset + 1;
          await onLog?.(line);
        }
        throw new CorralError("connection_failed", "The server stopped before the build's log had ended.");
      } catch (error) {
        if (!isPassing(error)) throw error;
        await backoff.after(error, signal);
      }
    }
  }

  /** Builds a template that ships with Corral, such as `browser`, ahead of its first use. */
  async prepare(name: string, options: FollowBuildOptions = {}): Promise<BuildInfo> {
    checkOptions("templates.prepare", options, ["onLog", "signal"]);
    const call = { signal: options.signal };
    return this.follow(
      (await this.#api.json<wire.BuildInfo>("POST", `${templateRoute(name)}/prepare`, call)).build_id,
      options,
    );
  }

  async cancel(buildId: string, options: CallOptions = {}): Promise<BuildInfo> {
    checkOptions("templates.cancel", options, ["signal"]);
    return camelKeys(
      (await this.#api.json<Receipt<wire.BuildInfo>>("POST", `${buildRoute(buildId)}/cancel`, options)).data,
    );
  }

  /** The latest hundred, newest first. */
  async builds(options: TemplatesOfOptions & { name?: string } = {}): Promise<BuildInfo[]> {
    checkOptions("templates.builds", options, ["name", "key", "signal"]);
    const { signal, ...query } = options;
    return (await this.#api.json<wire.BuildList>("GET", "/builds", { query, signal })).builds.map(camelKeys);
  }

  /** One entry for each tag, and then those that ship with Corral. */
  async list(options: TemplatesOfOptions = {}): Promise<TemplateInfo[]> {
    checkOptions("templates.list", options, ["key", "signal"]);
    const { signal, ...query } = options;
    return (await this.#api.json<wire.TemplateList>("GET", "/templates", { query, signal })).templates.map(camelKeys);
  }

  /** Points these tags at the build that `name`, or `name:tag`, stands for. */
  async tag(name: string, tags: readonly string[], options: CallOptions = {}): Promise<TemplateInfo[]> {
    checkOptions("templates.tag", options, ["signal"]);
    const call = { json: { tags }, signal: options.signal };
    const { data } = await this.#api.json<Receipt<wire.TemplateList>>("POST", `${templateRoute(name)}/tags`, call);
    return data.templates.map(camelKeys);
  }

  /** `name:tag` removes that tag, and `name` all of them. Sandboxes that were made from it are not touched. */
  async remove(name: string, options: TemplatesOfOptions = {}): Promise<TemplateInfo[]> {
    checkOptions("templates.remove", options, ["key", "signal"]);
    const { signal, ...query } = options;
    const { data } = await this.#api.json<Receipt<wire.TemplateList>>("DELETE", templateRoute(name), { query, signal });
    return data.templates.map(camelKeys);
  }
}

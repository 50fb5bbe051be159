/** Templates, and the builds that make them. */
import { z } from "zod";
import { Command } from "./commands.ts";
import { cents, errorCode, guestPath, plainText, timestamp, userName, variables } from "./fields.ts";
import { fileMode, InlineFiles } from "./files.ts";
import { imageName, imageSecret, type Login } from "./images.ts";
import { Network } from "./network.ts";
import { CreateParams, durationMs, type Isolation } from "./sandboxes.ts";
import { HOUR_MS, KIB, MIB } from "./units.ts";

export const DEFAULT_TAG = "default";
/** The service that a template's start command runs as. */
export const START_SERVICE = "start";
export const USUAL_READY_MS = 60_000;

export const TEMPLATE_LIMITS = {
  dockerfileBytes: 128 * KIB,
  steps: 200,
  /** Under one template, with those of the templates that it is built from. */
  layers: 100,
  contextBytes: 2048 * MIB,
  /** Of one key. */
  allContextsBytes: 8192 * MIB,
  tags: 1000,
  runningBuilds: 4,
  logLines: 20_000,
  logBytes: 4 * MIB,
} as const;

const NAME = "[a-z0-9][a-z0-9_.-]{0,63}";
const HOW_TO_NAME = "up to 64 letters, digits, dots, dashes and underscores";
const lowerCase = () => z.string().trim().toLowerCase();

export const tagName = lowerCase().regex(new RegExp(`^${NAME}$`), `must be ${HOW_TO_NAME}`);
export const templateRef = lowerCase()
  .regex(new RegExp(`^${NAME}(:${NAME})?$`), `must be NAME or NAME:TAG, each ${HOW_TO_NAME}`)
  .describe("NAME or NAME:TAG.");
export const buildId = z.string().regex(/^bld_[a-z0-9]{1,40}$/, "must be a build's id as it was returned");
export const contextId = z.string().regex(/^[0-9a-f]{16,128}$/, "must be a context's id as its upload returned it");

export function splitRef(reference: string): { name: string; tag: string | undefined } {
  const [name = "", tag] = reference.trim().toLowerCase().split(":");
  return { name, tag };
}

const fileOwner = z.string().regex(/^\w[\w.-]{0,31}(:\w[\w.-]{0,31})?$/, "must be USER or USER:GROUP");

export const Step = z
  .discriminatedUnion("type", [
    z.strictObject({ type: z.literal("run"), command: Command, user: userName.optional() }),
    z.strictObject({
      type: z.literal("copy"),
      from: z.union([guestPath, z.array(guestPath).min(1).max(100)]).describe("In the context. May hold * ? and [ ]."),
      to: guestPath,
      owner: fileOwner.optional(),
      mode: fileMode.optional(),
      context: contextId.optional().describe("In place of the build's."),
    }),
    z.strictObject({
      type: z.literal("env"),
      env: variables,
      expand: z.boolean().optional().describe("Replace $NAME in the values, as a Dockerfile does."),
    }),
    z.strictObject({ type: z.literal("workdir"), path: guestPath }),
    z.strictObject({ type: z.literal("user"), user: userName }),
  ])
  .meta({ id: "BuildStep" });
export type Step = z.infer<typeof Step>;

export const BuildRequest = CreateParams.pick({ vcpus: true, memory_mib: true, disk_mib: true }).extend({
  name: templateRef,
  tags: z.array(tagName).max(20).optional().describe("With none here or in the name, the tag is `default`."),
  dockerfile: plainText(TEMPLATE_LIMITS.dockerfileBytes).optional(),
  build_args: variables.optional().describe("For the Dockerfile's ARG lines."),
  steps: z.array(Step).max(TEMPLATE_LIMITS.steps).optional().describe("In place of a Dockerfile."),
  from_template: templateRef.optional().describe("What the steps start from: `base` by default."),
  from_image: imageName.optional(),
  image_secret: imageSecret.optional(),
  context: contextId.optional().describe("The uploaded files that are copied from."),
  files: InlineFiles.optional().describe("In place of an uploaded context."),
  start_command: Command.optional().describe("Runs in every sandbox, which starts from its warmed memory."),
  ready_command: Command.optional().describe("Is repeated until it exits with 0. The memory is taken then."),
  ready_timeout_ms: durationMs.max(HOUR_MS).optional().describe("A minute by default."),
  network: Network.optional().describe("For the build alone. By default the widest that the key may have."),
  secrets: CreateParams.shape.secrets,
  timeout_ms: durationMs.optional().describe("For the whole build: an hour by default."),
  no_cache: z.boolean().optional(),
});
export type BuildRequest = z.infer<typeof BuildRequest>;

/** What an edge may ask of a build beyond Corral's own API. */
export interface BuildExtras {
  /** From `newId`, for a client that is told the id before the build starts. */
  build_id?: string;
  /** For this build's pull alone. It is not stored. */
  image_login?: Login | undefined;
  /** Until a user is set, steps are `user`'s and not root's, and whatever is copied belongs to the step's user. */
  as_user?: boolean;
}

export const BuildInfo = z
  .object({
    build_id: z.string(),
    name: z.string(),
    key_name: z.string(),
    state: z.enum(["building", "ready", "failed"]),
    error: errorCode.nullable(),
    message: z.string().nullable().describe("Why it failed."),
    step: z.int().describe("The one that it is on, or ended on, counted from 1."),
    cost_cents: cents.describe("For the sandboxes that it has finished with."),
    created_at: timestamp,
    ended_at: timestamp.nullable(),
  })
  .meta({ id: "Build" });
export type BuildInfo = z.infer<typeof BuildInfo>;

export const BuildList = z.object({ builds: z.array(BuildInfo), next_cursor: z.string().nullable() });
export type BuildList = z.infer<typeof BuildList>;

export const LogLine = z.object({
  offset: z.int().describe("How many lines come before it."),
  at: timestamp,
  step: z.int(),
  stream: z.enum(["corral", "stdout", "stderr"]),
  text: z.string(),
});
export type LogLine = z.infer<typeof LogLine>;

export const BuildEvent = z
  .union([LogLine.extend({ type: z.literal("log") }), z.object({ type: z.literal("end"), build: BuildInfo })])
  .meta({ id: "BuildEvent" });
export type BuildEvent = z.infer<typeof BuildEvent>;

export const TemplateInfo = z
  .object({
    name: z.string(),
    tag: z.string(),
    key_name: z.string().nullable().describe("Null for one that ships with Corral."),
    build_id: z.string().nullable().describe("Null for a shipped one that is not built yet, and for `base`."),
    has_memory: z.boolean().describe("Sandboxes of its shape start from warmed memory."),
    vcpus: z.int(),
    memory_mib: z.int(),
    disk_mib: z.int(),
    size_bytes: z.int(),
    created_at: timestamp.nullable(),
    cost_cents: cents.describe("For its storage so far."),
  })
  .meta({ id: "Template" });
export type TemplateInfo = z.infer<typeof TemplateInfo>;

export const TemplateList = z.object({ templates: z.array(TemplateInfo) });
export type TemplateList = z.infer<typeof TemplateList>;

export const TagRequest = z.strictObject({ tags: z.array(tagName).min(1).max(20) });

export const UploadedContext = z.object({ context: z.string(), size_bytes: z.int() });
export type UploadedContext = z.infer<typeof UploadedContext>;

/** A template that comes with Corral. It is built once, on the owner's account, for every key. */
export interface ShippedTemplate {
  request: BuildRequest;
  aliases: string[];
  /** The only one in which it works, if there is such. */
  isolation?: Isolation | undefined;
  /** Changes with its recipe, the base image and the runtime. */
  version: string;
}

/** The tools that only a process on the user's own machine can offer. */
import { z } from "zod";
import { plainText, sandboxId } from "../../contract/fields.ts";
import { LIMITS } from "../../contract/limits.ts";
import { ADDS, CHANGES, type Outcome, parseArguments } from "../../contract/mcp.ts";
import { type Corral, Sandbox } from "../../sdk/node.ts";
import { GUEST_PROJECT } from "./baseline.ts";
import { download } from "./download.ts";
import { makePatch } from "./patch.ts";
import type { Project } from "./project.ts";
import type { Transfer } from "./transfer.ts";
import { upload } from "./upload.ts";

export const PROJECT_INSTRUCTIONS =
  `To work on the user's project, call upload_project, run commands with cwd ${GUEST_PROJECT}, and call get_patch ` +
  "before you close the sandbox.";

const sandbox_id = sandboxId.describe("From create_sandbox or list_sandboxes.");
const path = plainText(LIMITS.pathBytes).min(1);

export const PROJECT_TOOLS = {
  upload_project: {
    title: "Upload the project",
    description:
      `Copy the user's project, as it is on disk with its uncommitted changes, to ${GUEST_PROJECT} in a sandbox. ` +
      "It leaves out .git and all that git ignores, so install dependencies in the sandbox. Call it again after the " +
      "local files change: it replaces the sandbox's edits to them, and get_patch starts afresh.",
    hints: CHANGES,
    input: z.strictObject({
      sandbox_id,
      path: path.default(".").describe("Only this folder or file of the project. It keeps its place in the copy."),
    }),
  },
  get_patch: {
    title: "Get the changes as a patch",
    description:
      `Get what changed in the sandbox's ${GUEST_PROJECT} since upload_project, new, deleted and binary files ` +
      "included and ignored ones left out. The patch is saved in the user's project for `git apply`, and shown if " +
      "it is short. It is not applied.",
    hints: ADDS,
    input: z.strictObject({ sandbox_id }),
  },
  download_files: {
    title: "Download files",
    description:
      "Copy a file or folder from a sandbox into the user's project, such as a build or a report. It writes " +
      "nowhere else. For edits to source files, prefer get_patch.",
    hints: CHANGES,
    input: z.strictObject({
      sandbox_id,
      path: path.describe(`In the sandbox: absolute, or relative to ${GUEST_PROJECT}.`),
      to: path.optional().describe("Its path in the user's project. By default the same place, or else its own name."),
      overwrite: z.boolean().default(false).describe("Replace files that exist."),
    }),
  },
};

type Name = keyof typeof PROJECT_TOOLS;
type Arguments<Tool extends Name> = z.output<(typeof PROJECT_TOOLS)[Tool]["input"]>;

const HANDLERS: { [Tool in Name]: (transfer: Transfer, args: Arguments<Tool>) => Promise<Outcome> } = {
  upload_project: (transfer, args) => upload(transfer, args.path),
  get_patch: makePatch,
  download_files: download,
};

export const isProjectTool = (name: string): name is Name => Object.hasOwn(PROJECT_TOOLS, name);

export async function callProjectTool<Tool extends Name>(
  name: Tool,
  values: unknown,
  { client, project, signal }: { client: Corral; project: Project; signal: AbortSignal },
): Promise<Outcome> {
  const args = parseArguments(PROJECT_TOOLS[name].input, values) as Arguments<Tool>;
  const sandbox = await Sandbox.connect(args.sandbox_id, { client, signal });
  return HANDLERS[name]({ project, sandbox, signal }, args);
}

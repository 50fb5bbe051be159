/** The stdio server: the Corral server's tools, relayed, and the project's. */
import { fileURLToPath } from "node:url";
import { ProtocolError as RelayedError } from "@modelcontextprotocol/client";
import {
  CLIENT_CAPABILITIES_META_KEY,
  type ClientCapabilities,
  inputRequired,
  inputResponse,
  ProtocolError,
  type Root,
  Server,
  type ServerContext,
} from "@modelcontextprotocol/server";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { describeTools, errorResult, successResult } from "../../contract/mcp.ts";
import { INSTRUCTIONS } from "../../contract/mcp-tools.ts";
import type { Corral } from "../../sdk/node.ts";
import { isWithin, Project } from "./project.ts";
import { callProjectTool, isProjectTool, PROJECT_INSTRUCTIONS, PROJECT_TOOLS } from "./project-tools.ts";
import type { Relay } from "./relay.ts";

export interface StdioOptions {
  client: Corral;
  relay: Relay;
  version: string;
  /** From `--project`. */
  projectFolder: string | undefined;
}

/** Of several, the one that the client started us in. */
function folderAmong(roots: Root[]): string {
  const folders = roots.filter(({ uri }) => uri.startsWith("file:")).map(({ uri }) => fileURLToPath(uri));
  return folders.find((folder) => isWithin(folder, process.cwd())) ?? folders[0] ?? process.cwd();
}

/** Nothing, if the client has first to be asked. It is asked at every call, since a user may open another folder. */
function findProject(server: Server, { mcpReq }: ServerContext): string | undefined {
  const envelope = mcpReq.envelope as Record<string, ClientCapabilities | undefined> | undefined;
  const capabilities = envelope?.[CLIENT_CAPABILITIES_META_KEY] ?? server.getClientCapabilities();
  if (!capabilities?.roots) return process.cwd();
  const answer = inputResponse(mcpReq.inputResponses, "roots");
  return answer.kind === "roots" ? folderAmong(answer.roots) : undefined;
}

export function stdioServer({ client, relay, version, projectFolder }: StdioOptions): Server {
  const instructions = `${INSTRUCTIONS} ${PROJECT_INSTRUCTIONS}`;
  const server = new Server({ name: "corral", version }, { capabilities: { tools: {} }, instructions });
  server.setRequestHandler("tools/list", async () => ({
    tools: [...(await relay.tools()), ...describeTools(PROJECT_TOOLS)],
  }));
  server.setRequestHandler("tools/call", async ({ params: { name, arguments: args } }, context) => {
    const { signal } = context.mcpReq;
    try {
      if (!isProjectTool(name)) return await relay.call(name, args, signal);
      const folder = projectFolder ?? findProject(server, context);
      if (folder === undefined) return inputRequired({ inputRequests: { roots: inputRequired.listRoots() } });
      const outcome = await callProjectTool(name, args, { client, project: await Project.open(folder), signal });
      return successResult(outcome, (await client.account({ signal }).catch(() => undefined))?.remainingCents);
    } catch (error) {
      if (error instanceof RelayedError) throw new ProtocolError(error.code, error.message, error.data);
      return errorResult((error instanceof CorralError ? error : unexpected(error)).toBody());
    }
  });
  return server;
}

/** An error of a system call is about a file here; the SDK has already named those of the network. */
function unexpected(error: unknown): CorralError {
  if (error instanceof Error && "syscall" in error) {
    return new CorralError("file_error", `A file of the project cannot be used (${error.message}). Check it.`);
  }
  return new CorralError("internal", `corral mcp failed to carry the call out (${messageOf(error)}). Try again.`);
}

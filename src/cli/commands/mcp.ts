import { once } from "node:events";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { LIMITS } from "../../contract/limits.ts";
import { locate } from "../../sdk/client.ts";
import { Corral } from "../../sdk/node.ts";
import { Project } from "../mcp/project.ts";
import { Relay } from "../mcp/relay.ts";
import { stdioServer } from "../mcp/server.ts";
import { note } from "../output.ts";

/** A longer message closes the connection, so this lies above what the server would refuse with a reason. */
const MAX_MESSAGE_BYTES = 4 * LIMITS.jsonBodyBytes;
/** For cancelled calls to remove what they have half written. */
const CLEAN_UP_MS = 1000;

/** Serves until the client closes stdin. Stdout carries the protocol and nothing else. */
export async function mcp(flags: { project?: string }, version: string): Promise<void> {
  const projectFolder = flags.project === undefined ? undefined : (await Project.open(flags.project)).root;
  const options = { client: new Corral(), relay: new Relay(locate({}, "default"), version), version, projectFolder };
  if (process.stdin.isTTY)
    note("This speaks MCP on stdin and stdout, and is for an MCP client to start. Ctrl-C ends it.");

  const transport = new StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: MAX_MESSAGE_BYTES });
  const serving = serveStdio(() => stdioServer(options), { transport, onerror: (error) => note(error.message) });
  await new Promise<void>((stop) => {
    const { onclose } = transport;
    transport.onclose = () => {
      onclose?.();
      stop();
    };
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, stop);
  });
  await serving.close();
  await once(process, "beforeExit", { signal: AbortSignal.timeout(CLEAN_UP_MS) }).catch(() => {});
}

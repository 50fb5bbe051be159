/** Passes tool calls on to the server's own MCP endpoint. */
import { type CallToolResult, Client, StreamableHTTPClientTransport, type Tool } from "@modelcontextprotocol/client";
import { CorralError, type ErrorBody } from "../../contract/errors.ts";
import { describeTools, MCP_PATH } from "../../contract/mcp.ts";
import { TOOLS } from "../../contract/mcp-tools.ts";
import { abortable } from "../../sdk/abort.ts";
import { networkError, parseError } from "../../sdk/http/reply.ts";
import { type Endpoint, type Locator, wasNeverSent } from "../../sdk/http/transport.ts";

/** In this revision hanging up cancels, so nothing is left running even if this process is killed. */
const REVISION = "2026-07-28";
const MISDIRECTED = 421;
const LISTING_TIMEOUT_MS = 3000;
/** The real client decides when to give up. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

function causedBy(error: unknown): CorralError | undefined {
  if (error instanceof CorralError) return error;
  return error instanceof Error ? causedBy(error.cause) : undefined;
}

/** A refusal before any tool ran, such as of the key. A mistake in the protocol is left to the MCP client. */
async function refusalIn(response: Response): Promise<CorralError | undefined> {
  const body = (await response.json().catch(() => null)) as { error?: { data?: ErrorBody; code?: number } } | null;
  if (typeof body?.error?.code === "number") return parseError(JSON.stringify(body.error.data ?? null));
  const foreign = `The server answered with HTTP ${response.status}, but not as Corral does. Check CORRAL_URL.`;
  return parseError(JSON.stringify(body)) ?? new CorralError("connection_failed", foreign);
}

export class Relay {
  readonly #locator: Locator;
  readonly #version: string;
  #client: Promise<Client> | undefined;

  constructor(locator: Locator, version: string) {
    this.#locator = locator;
    this.#version = version;
  }

  /**
   * Clients list tools as they open, which must not start the local server, and its tools are known. Another server
   * may be of another version, so it is asked; if it cannot say, the first call will tell the model why.
   */
  async tools(): Promise<Tool[]> {
    if (this.#locator.recover) return describeTools(TOOLS);
    const listing = this.#connected().then(async (client) => (await client.listTools()).tools);
    return abortable(listing, AbortSignal.timeout(LISTING_TIMEOUT_MS)).catch(() => describeTools(TOOLS));
  }

  async call(name: string, args: Record<string, unknown> | undefined, signal: AbortSignal): Promise<CallToolResult> {
    try {
      const client = await abortable(this.#connected(), signal);
      const request = { method: "tools/call", params: { name, arguments: args } } as const;
      return (await client.request(request, { signal, timeout: NO_TIMEOUT_MS })) as CallToolResult;
    } catch (error) {
      throw causedBy(error) ?? error;
    }
  }

  #connected(): Promise<Client> {
    this.#client ??= this.#connect().catch((error: unknown) => {
      this.#client = undefined;
      throw error;
    });
    return this.#client;
  }

  /** The server keeps no session, so this one client serves across its restarts. */
  async #connect(): Promise<Client> {
    const { url } = await this.#locator.find();
    const versionNegotiation = { mode: { pin: REVISION } };
    const client = new Client({ name: "corral-mcp", version: this.#version }, { versionNegotiation });
    const fetch = (_url: unknown, init?: RequestInit) => this.#fetch(init);
    await client.connect(new StreamableHTTPClientTransport(new URL(url + MCP_PATH), { fetch }));
    return client;
  }

  async #fetch(init: RequestInit = {}): Promise<Response> {
    const send = ({ url, headers }: Endpoint) =>
      fetch(url + MCP_PATH, { ...init, headers: { ...Object.fromEntries(new Headers(init.headers)), ...headers } });
    const locator = this.#locator;
    const endpoint = await locator.find();
    let response: Response | undefined;
    try {
      response = await send(endpoint).catch((error: unknown) => {
        if (locator.recover && wasNeverSent(error)) return undefined;
        throw error;
      });
      // Either way the server that was meant is gone and the call has not run, so it is safe to send again.
      if (!response || response.status === MISDIRECTED) {
        await response?.body?.cancel();
        response = await send((await locator.recover?.(endpoint)) ?? endpoint);
      }
    } catch (error) {
      const advice = wasNeverSent(error)
        ? "Check CORRAL_URL, and that the server runs."
        : "The call may or may not have run. Sandboxes outlive a restart of the server: list them, then try again.";
      throw networkError(error, `No answer from the Corral server at ${endpoint.url}`, advice);
    }
    const refusal = response.ok ? undefined : await refusalIn(response.clone());
    if (refusal) throw refusal;
    return response;
  }
}

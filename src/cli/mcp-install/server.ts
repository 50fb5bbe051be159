/** The server that entries lead to, and a client that may manage its keys. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { CREDENTIALS_FILE } from "../../contract/local.ts";
import { localHome, readCredentials, readServerFile } from "../../sdk/node/local-server.ts";
import { Corral, CorralError } from "../../sdk/node.ts";
import { environment } from "../../sdk/platform.ts";
import { type ServerAddress, urlAddress } from "./entry.ts";

export const isLocal = (server: ServerAddress): boolean => server.variable === "CORRAL_HOME";

/** Whether the home has ever had a server, and so could have keys. */
export const hasLocalKeys = (): boolean => existsSync(join(localHome(), CREDENTIALS_FILE));

export function currentServer(): ServerAddress {
  const url = environment("CORRAL_URL");
  const address = url === undefined ? undefined : urlAddress(url);
  if (url !== undefined && !address) {
    throw new CorralError("invalid_config", "CORRAL_URL is not a URL. Set it to one like http://127.0.0.1:7070.");
  }
  // `corral env` exports the local server's URL, but a client given that could never start the server.
  const isRemote = address && address.value !== readServerFile(localHome())?.url;
  return isRemote ? address : { variable: "CORRAL_HOME", value: localHome() };
}

/** A local server is set up and started on first use, asking for sudo's password while there is a terminal. */
export function ownerClient(server: ServerAddress): Corral {
  if (!isLocal(server) || !hasLocalKeys()) return new Corral();
  const keys = readCredentials(localHome());
  // `corral env` exports the default key too, which is no wish to give up being the owner.
  return new Corral(environment("CORRAL_API_KEY") === keys.default ? { apiKey: keys.owner } : {});
}

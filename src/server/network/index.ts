/** How this machine reaches the outside, which the gate then does too. */
import { rootCertificates } from "node:tls";
import { CorralError } from "../../contract/errors.ts";
import type { GateSettings } from "../../gate/gates.ts";
import type { ClientFiles } from "../../worker/settings.ts";
import { certificatesIn, SYSTEM_BUNDLE } from "../../worker/trust-layer.ts";
import type { Config } from "../config-schema.ts";
import { type Account, callersAccount, readNpmSettings, readPipSettings, readText } from "./client-config.ts";
import { findPresets } from "./presets.ts";

function findTrusted(account: Account, caFile: string | undefined): string[] {
  const configured = certificatesIn(readText(caFile));
  if (caFile && configured.length === 0) {
    throw new CorralError(
      "invalid_config",
      `network.ca_file names ${caFile}, which holds no PEM certificate. Correct it.`,
    );
  }
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = account.env;
  const system = certificatesIn(readText(SSL_CERT_FILE || SYSTEM_BUNDLE));
  const clients = [NODE_EXTRA_CA_CERTS, readNpmSettings(account).get("cafile"), readPipSettings(account).get("cert")];
  const usual = system.length > 0 ? system : certificatesIn(rootCertificates.join("\n"));
  return [...new Set([...usual, ...clients.map(readText).flatMap(certificatesIn), ...configured])];
}

function proxyUrl(text: string | undefined): URL | undefined {
  if (!text?.trim()) return undefined;
  const url = text.includes("://") ? text.trim() : `http://${text.trim()}`;
  if (URL.canParse(url)) return new URL(url);
  throw new CorralError("invalid_config", "http_proxy or https_proxy is not a URL. Correct it, or set network.proxy.");
}

export function findNetworkSettings(
  config: Config,
  imageDir: string,
): { gate: GateSettings; clientFiles: ClientFiles } {
  const account = callersAccount();
  const { network } = config;
  const variable = (name: string) => account.env[name] || account.env[name.toUpperCase()];
  const { rules, listed, clientFiles } = findPresets(account, imageDir, config.debian_mirror);
  const proxies = {
    http: proxyUrl(network.proxy ?? variable("http_proxy")),
    https: proxyUrl(network.proxy ?? variable("https_proxy")),
    exceptions: network.no_proxy ?? variable("no_proxy") ?? "",
  };
  return {
    gate: {
      listed: [...network.allow_private, ...listed],
      presets: rules,
      proxies,
      trusted: findTrusted(account, network.ca_file),
      maxConnections: network.max_connections,
    },
    clientFiles,
  };
}

/** The files that a cluster's replicas and workers are given. Neither role has the other's. */
import { randomBytes, webcrypto } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createSecureContext } from "node:tls";
import type { Extension } from "@peculiar/x509";
import { newSecret } from "../../billing/index.ts";
import { CorralError, messageOf } from "../../contract/errors.ts";
import { CREDENTIALS_FILE } from "../../contract/local.ts";
import { WORKER_NAME } from "../../contract/nodes.ts";
import { DAY_MS } from "../../contract/units.ts";
import { ALGORITHM, AUTHORITY_FILE, Authority, loadX509 } from "../../gate/intercept/authority.ts";
import { VAULT_KEY_BYTES } from "../../secrets/vault.ts";
import type { Identity } from "../../worker/wire/answerer.ts";
import type { Config } from "../config-schema.ts";
import { IDENTITY_FILE } from "../home-files.ts";
import { VAULT_KEY_FILE } from "../home-names.ts";

const LIFE_MS = 3650 * DAY_MS;

type Files = Record<string, string>;
export type Secrets = Record<"api" | "worker", Files>;

export function readSecret({ cluster }: Config, name: string): string {
  const path = join(cluster.secrets_dir, name);
  if (existsSync(path)) return readFileSync(path, "utf8");
  const message = `There is no ${path}. Make it with \`corral cluster secrets\`, or set cluster.secrets_dir.`;
  throw new CorralError("invalid_config", message);
}

export function readIdentity(config: Config): Identity {
  const [ca = "", cert = "", key = ""] = ["ca.crt", "tls.crt", "tls.key"].map((name) => readSecret(config, name));
  try {
    // Without an authority of its own, Node would trust the public ones.
    if (![ca, cert, key].every((text) => text.includes("-----BEGIN"))) throw new Error("one is not in PEM");
    createSecureContext({ ca, cert, key });
    return { ca, cert, key };
  } catch (cause) {
    const message = `ca.crt, tls.crt and tls.key in ${config.cluster.secrets_dir} cannot be used (${messageOf(cause)}). Make them again.`;
    throw new CorralError("invalid_config", message, { cause });
  }
}

/** The authority's key is thrown away. A worker's certificate is no client's, so one worker cannot command another. */
async function makeCertificates(): Promise<Secrets> {
  const x509 = await loadX509();
  const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const [issuer, authority] = ["CN=Corral cluster", await newKeys()];
  async function sign(subject: string, publicKey: webcrypto.CryptoKey, extensions: Extension[]): Promise<string> {
    const certificate = await x509.X509CertificateGenerator.create({
      ...{ issuer, subject, publicKey, extensions, signingKey: authority.privateKey, signingAlgorithm: ALGORITHM },
      ...{ notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + LIFE_MS) },
    });
    return `${certificate.toString("pem")}\n`;
  }
  const ca = await sign(issuer, authority.publicKey, [
    new x509.BasicConstraintsExtension(true, 0, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
  ]);
  async function filesFor(name: string, usage: string): Promise<Files> {
    const { publicKey, privateKey } = await newKeys();
    const cert = await sign(`CN=${name}`, publicKey, [
      new x509.ExtendedKeyUsageExtension([usage]),
      new x509.SubjectAlternativeNameExtension([{ type: "dns", value: name }]),
    ]);
    const key = x509.PemConverter.encode(await webcrypto.subtle.exportKey("pkcs8", privateKey), "PRIVATE KEY");
    return { "ca.crt": ca, "tls.crt": cert, "tls.key": `${key}\n` };
  }
  const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
  return { api: await filesFor("corral-api", clientAuth), worker: await filesFor(WORKER_NAME, serverAuth) };
}

async function newInstallation(): Promise<Secrets> {
  const scratch = mkdtempSync(join(tmpdir(), "corral-"));
  try {
    await Authority.open(join(scratch, AUTHORITY_FILE));
    const api = {
      [VAULT_KEY_FILE]: JSON.stringify({ format: 1, key: randomBytes(VAULT_KEY_BYTES).toString("hex") }),
      [CREDENTIALS_FILE]: JSON.stringify({ format: 1, owner: newSecret(), default: newSecret() }),
    };
    return { api, worker: { [AUTHORITY_FILE]: readFileSync(join(scratch, AUTHORITY_FILE), "utf8") } };
  } finally {
    rmSync(scratch, { recursive: true });
  }
}

function installationIn({ home, vault_key_path = join(home, VAULT_KEY_FILE) }: Config): Secrets {
  const read = (name: string, path = join(home, name)) => {
    try {
      return { [name]: readFileSync(path, "utf8") };
    } catch (cause) {
      const message = `Cannot read ${path} (${(cause as NodeJS.ErrnoException).code}). Run this as the server runs, with its CORRAL_HOME.`;
      throw new CorralError("invalid_config", message, { cause });
    }
  };
  const identity = existsSync(join(home, IDENTITY_FILE)) ? read(IDENTITY_FILE) : {};
  return {
    api: { ...read(VAULT_KEY_FILE, vault_key_path), ...read(CREDENTIALS_FILE), ...identity },
    worker: read(AUTHORITY_FILE),
  };
}

/** With a `config`, they carry on the installation in its home: its keys, its secrets and the trust of its sandboxes. */
export async function makeSecrets(config?: Config): Promise<Secrets> {
  const [own, certificates] = [config ? installationIn(config) : await newInstallation(), await makeCertificates()];
  return { api: { ...own.api, ...certificates.api }, worker: { ...own.worker, ...certificates.worker } };
}

/** The installation's certificate authority, which only its own sandboxes trust. */
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, webcrypto } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { isIP } from "node:net";
import { createSecureContext, type SecureContext } from "node:tls";
import { LRUCache } from "lru-cache";
import { CorralError } from "../../contract/errors.ts";
import { DAY_MS } from "../../contract/units.ts";

/** In the home. */
export const AUTHORITY_FILE = "gate-ca.json";
export const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const SUBJECT = "CN=Corral gate";

interface AuthorityFile {
  format: 1;
  certificate: string;
  key: string;
}

/** The library is slow to load, and most starts never need it. */
export async function loadX509() {
  await import("reflect-metadata");
  return import("@peculiar/x509");
}

const newKey = () => generateKeyPairSync("ec", { namedCurve: ALGORITHM.namedCurve }).privateKey;
const pemOf = (key: KeyObject) => key.export({ type: "pkcs8", format: "pem" }).toString();
const publicPart = (key: KeyObject) => new Uint8Array(createPublicKey(key).export({ type: "spki", format: "der" }));

/** With no `host`, the authority's own certificate. Strict verifiers, such as Python's, want every extension here. */
async function sign(issuerKey: KeyObject, key: KeyObject, lifeDays: number, host?: string): Promise<string> {
  const x509 = await loadX509();
  const { digitalSignature, keyCertSign, cRLSign } = x509.KeyUsageFlags;
  const der = issuerKey.export({ type: "pkcs8", format: "der" });
  const certificate = await x509.X509CertificateGenerator.create({
    issuer: SUBJECT,
    subject: host ? "O=Corral gate" : SUBJECT,
    notBefore: new Date(Date.now() - DAY_MS),
    notAfter: new Date(Date.now() + lifeDays * DAY_MS),
    signingAlgorithm: ALGORITHM,
    publicKey: publicPart(key),
    signingKey: await webcrypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]),
    extensions: [
      new x509.BasicConstraintsExtension(!host, host ? undefined : 0, true),
      new x509.KeyUsagesExtension(host ? digitalSignature : keyCertSign | cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(publicPart(key)),
      await x509.AuthorityKeyIdentifierExtension.create(publicPart(issuerKey)),
      ...(host ? [new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth])] : []),
      ...(host ? [new x509.SubjectAlternativeNameExtension([{ type: isIP(host) ? "ip" : "dns", value: host }])] : []),
    ],
  });
  return `${certificate.toString("pem")}\n`;
}

export class Authority {
  readonly certificate: string;
  readonly #contexts: LRUCache<string, SecureContext>;

  private constructor({ certificate, key }: AuthorityFile) {
    const [issuerKey, hostKey] = [createPrivateKey(key), newKey()];
    this.certificate = certificate;
    this.#contexts = new LRUCache({
      ...{ max: 256, ttl: DAY_MS, ignoreFetchAbort: true },
      fetchMethod: async (host) =>
        createSecureContext({ key: pemOf(hostKey), cert: await sign(issuerKey, hostKey, 30, host) }),
    });
  }

  /** Makes the authority if `path` does not hold one yet. */
  static async open(path: string): Promise<Authority> {
    if (!existsSync(path)) {
      const key = newKey();
      const file: AuthorityFile = { format: 1, certificate: await sign(key, key, 30 * 365), key: pemOf(key) };
      writeFileSync(`${path}.new`, JSON.stringify(file), { mode: 0o600, flush: true });
      renameSync(`${path}.new`, path);
    }
    try {
      return new Authority(JSON.parse(readFileSync(path, "utf8")));
    } catch {
      const message = `${path} is damaged. Delete it: the server makes another, which new sandboxes then trust.`;
      throw new CorralError("invalid_config", message);
    }
  }

  /** What the gate presents to a guest in the name of `host`. */
  contextFor(host: string): Promise<SecureContext> {
    return this.#contexts.forceFetch(host);
  }
}

/** Whole objects in an S3 bucket, at the one address and with the one key that the operator gave. */
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { type BucketItem, Client } from "minio";
import { CorralError, messageOf, shuttingDown } from "../../contract/errors.ts";

const SILENCE_MS = 20_000;
const REQUEST_MS = 5 * 60_000;
const RETRY_DELAYS_MS = [200, 1000];
const REFUSALS = ["AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "AuthorizationHeaderMalformed"];
const ABSENCES = ["NoSuchKey", "NotFound"];

export interface BucketSettings {
  url: string;
  bucket: string;
  region: string;
  accessKey: string;
  secret: string;
  /** Whether base images go there too. */
  keepAssets: boolean;
}

export interface Listed {
  name: string;
  etag: string;
  modifiedAtMs: number;
}

const codeOf = (error: unknown): string => String((error as { code?: unknown }).code);

function unlessAbsent(error: unknown): undefined {
  if (!ABSENCES.includes(codeOf(error))) throw error;
}

/** The client has no time limits of its own. */
function limited(request: http.ClientRequest): http.ClientRequest {
  const giveUp = () => request.destroy(new Error("it did not answer in time"));
  const timer = setTimeout(giveUp, REQUEST_MS).unref();
  return request.once("timeout", giveUp).once("close", () => clearTimeout(timer));
}

export class Bucket {
  readonly #settings: BucketSettings;
  readonly #agent: http.Agent;
  readonly #client: Client;
  #isMade = false;
  #isClosed = false;

  constructor(settings: BucketSettings) {
    const { region, accessKey, secret } = settings;
    const url = new URL(settings.url);
    if (!accessKey || !secret || url.pathname !== "/") {
      throw new CorralError("invalid_config", "Set s3.access_key, s3.secret, and an s3.url that has no path.");
    }
    const useSSL = url.protocol === "https:";
    const protocol = useSSL ? https : http;
    const request = (options: http.RequestOptions, onReply: (reply: http.IncomingMessage) => void) =>
      limited(protocol.request({ ...options, timeout: SILENCE_MS }, onReply));
    this.#settings = settings;
    this.#agent = new protocol.Agent({ keepAlive: true });
    this.#client = new Client({
      ...{ endPoint: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port) || (useSSL ? 443 : 80), useSSL },
      ...{ region, accessKey, secretKey: secret, pathStyle: true, retryOptions: { disableRetry: true } },
      transport: { request: request as typeof http.request },
      transportAgent: this.#agent,
    });
  }

  /** Makes the bucket if it is missing. Every other call does so first. */
  open(): Promise<void> {
    return this.#ask(async () => {});
  }

  async put(name: string, content: Buffer): Promise<void> {
    await this.#ask((bucket) => this.#client.putObject(bucket, name, content));
  }

  get(name: string): Promise<Buffer | undefined> {
    return this.#ask((bucket) => this.#client.getObject(bucket, name).then(buffer).catch(unlessAbsent));
  }

  async modifiedAtMs(name: string): Promise<number | undefined> {
    const stat = await this.#ask((bucket) => this.#client.statObject(bucket, name).catch(unlessAbsent));
    return stat?.lastModified.getTime();
  }

  list(prefix: string): Promise<Listed[]> {
    return this.#ask(async (bucket) => {
      const items: BucketItem[] = await this.#client.listObjectsV2(bucket, prefix, true).toArray();
      return items.flatMap((item) =>
        item.name ? { name: item.name, etag: item.etag, modifiedAtMs: item.lastModified.getTime() } : [],
      );
    });
  }

  async remove(name: string): Promise<void> {
    await this.#ask((bucket) => this.#client.removeObject(bucket, name).catch(unlessAbsent));
  }

  /** Fails all that is under way. */
  close(): void {
    this.#isClosed = true;
    this.#agent.destroy();
  }

  async #make(): Promise<void> {
    const { bucket, region } = this.#settings;
    // Another node may be making it too.
    if (!(await this.#client.bucketExists(bucket))) {
      await this.#client.makeBucket(bucket, region).catch(async (error: unknown) => {
        if (!(await this.#client.bucketExists(bucket))) throw error;
      });
    }
    this.#isMade = true;
  }

  /** Every request is safe to repeat. */
  async #ask<Result>(request: (bucket: string) => Promise<Result>): Promise<Result> {
    const { bucket, url } = this.#settings;
    for (let tries = 0; !this.#isClosed; tries++) {
      try {
        if (!this.#isMade) await this.#make();
        return await request(bucket);
      } catch (cause) {
        if (REFUSALS.includes(codeOf(cause))) {
          const advice = "The operator should check s3.access_key, s3.secret and s3.region";
          const message = `The bucket ${bucket} at ${url} refuses this key (${codeOf(cause)}). ${advice}.`;
          throw new CorralError("invalid_config", message, { cause });
        }
        const delayMs = RETRY_DELAYS_MS[tries];
        if (delayMs === undefined) {
          const said = messageOf(cause).slice(0, 200) || codeOf(cause);
          const message = `The bucket ${bucket} at ${url} cannot be used (${said}). Nothing was lost. Try again once it is back.`;
          throw new CorralError("sandbox_unavailable", message, { cause, retryAfterS: 5 });
        }
        await sleep(delayMs);
      }
    }
    throw shuttingDown();
  }
}

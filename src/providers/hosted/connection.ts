import { CorralError, messageOf } from "../../contract/errors.ts";
import type { Login } from "../../contract/hosted.ts";
import { parseRequest } from "../../contract/parse.ts";
import { type Adapter, kindOf, RemoteError, type Vendor } from "./vendor.ts";

const USUAL_TIMEOUT_MS = 60_000;

/** One login at one provider. Its SDK is loaded at the first call. */
export class Connection {
  readonly settings: unknown;
  readonly #vendor: Vendor;
  readonly #token: string;
  readonly #prefix: string;
  #adapter: Promise<Adapter> | undefined;

  constructor(vendor: Vendor, { token, settings = {} }: Login, prefix: string) {
    this.settings = parseRequest(vendor.settings, settings, "settings");
    this.#vendor = vendor;
    this.#token = token;
    this.#prefix = prefix;
  }

  adapter(): Promise<Adapter> {
    const { title, packages } = this.#vendor;
    this.#adapter ??= this.#vendor
      .connect({ token: this.#token, settings: this.settings, prefix: this.#prefix })
      .catch((cause: NodeJS.ErrnoException) => {
        this.#adapter = undefined;
        if (cause.code !== "ERR_MODULE_NOT_FOUND") throw cause;
        const line = `npm install --no-save ${packages.join(" ")}`;
        throw new CorralError(
          "not_set_up",
          `${title}'s SDK is not installed. In Corral's clone, or the project that has it, run: ${line}`,
          {
            cause,
          },
        );
      });
    return this.#adapter;
  }

  /** Some SDKs would wait for a day. */
  async call<Result>(work: (adapter: Adapter) => Promise<Result>, timeoutMs = USUAL_TIMEOUT_MS): Promise<Result> {
    const adapter = await this.adapter();
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<never>((_, reject) => {
      timer = setTimeout(
        () => reject(new RemoteError("unclear", `no answer in ${timeoutMs / 1000} s`)),
        timeoutMs,
      ).unref();
    });
    return Promise.race([work(adapter), late]).finally(() => clearTimeout(timer));
  }

  /** For a caller or a log. An SDK's own error may hold the request, token included, so only its words are kept. */
  explain(error: unknown, doing: string): CorralError {
    if (error instanceof CorralError) return error;
    const { name, title } = this.#vendor;
    const words = messageOf(error)
      .replaceAll(this.#token, "[token]")
      .replace(/\b(?:https?|wss?):\/\/\S+/g, "[address]");
    const said = `${title} could not ${doing} (${words.replace(/\s+/g, " ").slice(0, 200)}).`;
    switch (kindOf(error)) {
      case "busy":
        return new CorralError("at_capacity", `${said} Try later, or use another service.`, { retryAfterS: 5 });
      case "unauthorized":
        return new CorralError("not_set_up", `${said} Its operator must run: corral services connect ${name}`);
      default:
        return new CorralError("provider_failed", `${said} Try again, or use another service.`);
    }
  }

  forget(remoteId: string): void {
    this.#adapter?.then((adapter) => adapter.forget?.(remoteId)).catch(() => {});
  }

  async close(): Promise<void> {
    await this.#adapter?.then((adapter) => adapter.close?.()).catch(() => {});
  }
}

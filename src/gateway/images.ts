/** The calls on a key's images. They cost nothing, and are recorded like any other. */

import type { Key } from "../billing/index.ts";
import type { Bytes } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { LOCAL } from "../contract/hosted.ts";
import { parseImageName } from "../contract/image-names.ts";
import type { ImageInfo, ImageList, Images, Login, PullRequest } from "../contract/images.ts";
import type { Request } from "./calls.ts";
import { type Context, serviceOf } from "./context.ts";
import { performFree } from "./free-call.ts";
import { requireNoPayer } from "./lookup.ts";
import { keepPace } from "./path.ts";
import { requireSecretsAllowed } from "./policy.ts";
import { requireSecrets } from "./secrets.ts";
import { roomMib } from "./storage.ts";

type Puller = { key: Key; service: string; onlyIfMissing: boolean; mayOmitLogin?: boolean };
type Work = { detail: string | undefined; run(): Promise<ImageInfo> };

function imagesOf(context: Context, service: string): Images {
  const { images } = serviceOf(context, service).provider;
  if (images) return images;
  throw new CorralError("unsupported", `The service ${service} cannot run OCI images. Use a template.`);
}

const recipientOf = async (context: Context, key: Key) => ({ tenant: key.id, roomMib: await roomMib(context, key) });

/** Checks now, and returns the pull to run later. */
export async function preparePull(
  context: Context,
  { key, service, onlyIfMissing, mayOmitLogin = false }: Puller,
  { image, secret, login: given }: PullRequest & { login?: Login | undefined },
  signal: AbortSignal,
): Promise<Work> {
  const images = imagesOf(context, service);
  const name = parseImageName(image).text;
  const secrets = secret ? [secret] : [];
  requireSecretsAllowed(key, secrets);
  const [grant] = await requireSecrets(context, secrets);
  const login = grant ? { value: grant.value, hosts: grant.hosts } : given;
  const pull = { name, network: key.policy.network, login, onlyIfMissing, mayOmitLogin };
  return { detail: name, run: async () => images.pull({ ...pull, ...(await recipientOf(context, key)) }, signal) };
}

/** The owner looks after every key's. */
const reachOf = (key: Key) => (key.is_owner ? undefined : key.id);

export class ImageCalls {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  pull({ key, signal }: Request, request: PullRequest) {
    const who = { key, service: LOCAL, onlyIfMissing: false };
    return this.#perform(key, "image-pull", () => preparePull(this.#context, who, request, signal));
  }

  load({ key, signal }: Request, written: string | undefined, archive: Bytes) {
    return this.#perform(key, "image-load", async (images) => {
      requireNoPayer(key);
      const name = written === undefined ? undefined : parseImageName(written).text;
      return {
        detail: name,
        run: async () => images.load(await recipientOf(this.#context, key), name, archive, signal),
      };
    });
  }

  remove(key: Key, written: string) {
    return this.#perform(key, "image-remove", async (images) => {
      const name = parseImageName(written).text;
      return { detail: name, run: () => images.remove(reachOf(key), name) };
    });
  }

  async list(key: Key): Promise<ImageList> {
    await keepPace(this.#context, key);
    return { images: await imagesOf(this.#context, LOCAL).list(reachOf(key)) };
  }

  #perform(caller: Key, action: string, prepare: (images: Images) => Promise<Work>) {
    return performFree<ImageInfo>(this.#context, caller, action, async () => ({
      service: LOCAL,
      ...(await prepare(imagesOf(this.#context, LOCAL))),
    }));
  }
}

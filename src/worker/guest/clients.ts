/** Points a guest's package clients at the machine's mirrors, once its network lets it reach them. */
import { basename } from "node:path";
import type { Files } from "../../contract/computer.ts";
import { listsOf, type Network, PRESETS, type Preset } from "../../contract/network.ts";
import { hasInside } from "../images/tree.ts";
import { stackOf } from "../layers/stack.ts";
import type { BoxSettings, ClientFiles } from "../settings.ts";
import type { Body } from "../state/body.ts";

function presetsToConfigure(network: Network, clientFiles: ClientFiles, done: Preset[]): Preset[] {
  const { allow } = listsOf(network);
  const isAllowed = (preset: Preset) => [preset, "public", "*"].some((entry) => allow.includes(entry));
  return PRESETS.filter((preset) => clientFiles[preset] && isAllowed(preset) && !done.includes(preset));
}

interface System {
  clientFiles: ClientFiles;
  imageDir: string;
  /** It rests on an OCI image. */
  isForeign: boolean;
}

/** A file that a template's steps or an image have written, or removed, is left as it is. */
async function configureClients(files: Files, { clientFiles, imageDir, isForeign }: System, presets: Preset[]) {
  // The sources name the base image's distribution and release.
  const fitting = presets.filter((preset) => !(isForeign && preset === "apt"));
  const chosen = stackOf(imageDir).slice(0, isForeign ? undefined : -1);
  const contents = fitting
    .flatMap((preset) => Object.entries(clientFiles[preset] ?? {}))
    .filter(([path]) => !chosen.some((dir) => hasInside(dir, path)));
  await Promise.all(contents.map(([path, text]) => files.write({ path, user: "root" }, [Buffer.from(text)], 0o644)));
}

export class PackageClients {
  network: Network = "none";
  readonly #settings: BoxSettings;
  readonly #body: Body;
  readonly #files: Files;
  #configuring: Promise<void> | undefined;

  constructor(settings: BoxSettings, body: Body, files: Files) {
    this.#settings = settings;
    this.#body = body;
    this.#files = files;
  }

  /** Called before each command, since a network can change while its sandbox is paused. A failure is tried again. */
  async configure(): Promise<void> {
    const { clientFiles, defaultsOf, log } = this.#settings;
    const { record } = this.#body;
    const presets = presetsToConfigure(this.network, clientFiles, record.configured);
    if (presets.length === 0) return;
    const system = { clientFiles, imageDir: record.imageDir, isForeign: defaultsOf(record.imageDir) !== undefined };
    const box = basename(record.cgroup.memory);
    this.#configuring ??= configureClients(this.#files, system, presets)
      .then(() => this.#body.change({ configured: [...record.configured, ...presets] }))
      .catch((err: unknown) => log.warn({ err, box }, "cannot configure a sandbox's package clients"))
      .finally(() => {
        this.#configuring = undefined;
      });
    await this.#configuring;
  }
}

/** Points a guest's package clients at the machine's mirrors, once its network lets it reach them. */
import type { Files } from "../../contract/computer.ts";
import { listsOf, type Network, PRESETS, type Preset } from "../../contract/network.ts";
import type { ClientFiles } from "../settings.ts";

export function presetsToConfigure(network: Network, clientFiles: ClientFiles, done: Preset[]): Preset[] {
  const { allow } = listsOf(network);
  const isAllowed = (preset: Preset) => [preset, "public", "*"].some((entry) => allow.includes(entry));
  return PRESETS.filter((preset) => clientFiles[preset] && isAllowed(preset) && !done.includes(preset));
}

export async function configureClients(files: Files, clientFiles: ClientFiles, presets: Preset[]): Promise<void> {
  const contents = presets.flatMap((preset) => Object.entries(clientFiles[preset] ?? {}));
  await Promise.all(contents.map(([path, text]) => files.write({ path, user: "root" }, [Buffer.from(text)], 0o644)));
}

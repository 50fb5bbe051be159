import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { CorralError } from "../../contract/errors.ts";

/** The folder of the Corral package. Searched for, because this file's depth differs between source and build. */
export function packageRoot(): string {
  for (let folder = dirname(fileURLToPath(import.meta.url)); folder !== dirname(folder); folder = dirname(folder)) {
    if (existsSync(join(folder, "bin", "corral")) && existsSync(join(folder, "package.json"))) return folder;
  }
  throw new CorralError(
    "invalid_config",
    "This copy of the SDK is outside its package, so it cannot start a server. Run `corral up`, or set CORRAL_URL.",
  );
}

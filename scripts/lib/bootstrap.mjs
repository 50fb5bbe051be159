// Brings a checkout to a runnable state. It may use only Node itself, and leaves stdin and stdout to the command.
import { isBuilt, isInstalled, root } from "./checkout.mjs";

/** Installs the dependencies and builds, if either is missing or stale. Exits with a message when it cannot. */
export async function bootstrap() {
  if (isInstalled() && isBuilt()) return;
  try {
    await (await import("./prepare-checkout.mjs")).prepareCheckout();
  } catch (error) {
    console.error(`corral: could not prepare ${root}: ${error.message}`);
    process.exit(1);
  }
}

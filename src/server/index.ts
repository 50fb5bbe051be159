export { loadConfig } from "./config.ts";
export { down, serveAsUser, up } from "./daemon.ts";
export { isRoot } from "./elevate.ts";
export { doctor, findAssets, setup } from "./setup/index.ts";
export { setupContainers } from "./setup/runc.ts";

/** Loaded on use, so that the commands that only manage the server do not pay for its dependencies. */
export const serve: typeof import("./serve.ts").serve = async (config, options) =>
  (await import("./serve.ts")).serve(config, options);

// The conformance tool imports `globSync`, which came with Node 22, for a command that these tests do not use.
import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const FS_WITH_GLOB = "data:text/javascript,export * from 'node:fs'; export const globSync = undefined;";

if (isMainThread && !fs.globSync) register(import.meta.url);

export function resolve(specifier, context, next) {
  const isFromTool = context.parentURL?.includes("/@modelcontextprotocol/conformance/dist/");
  return specifier === "fs" && isFromTool ? { url: FS_WITH_GLOB, shortCircuit: true } : next(specifier, context);
}

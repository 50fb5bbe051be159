import { createContext, runInContext } from "node:vm";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { useServer } from "../support/server.ts";

const server = useServer();

const WEB_GLOBALS = {
  ...{ fetch, URL, URLSearchParams, Blob, ReadableStream, TextEncoder, TextDecoder, AbortController, AbortSignal },
  ...{ atob, btoa, performance, setTimeout, clearTimeout, Uint8Array, ArrayBuffer },
};

const PROGRAM = `
  import { Sandbox } from "./src/sdk/index.ts";
  globalThis.main = async (connection) => {
    await using sandbox = await Sandbox.create(connection);
    const { stdout } = await sandbox.exec("cat", { stdin: Uint8Array.of(0, 200, 255), encoding: "bytes" });
    const codeOf = (call) => call.catch((error) => error.code);
    return JSON.stringify([[...stdout], await codeOf(sandbox.files.upload("a", "b")), await codeOf(Sandbox.create())]);
  };`;

test("the main entry works with web globals alone", async () => {
  const { outputFiles } = await build({
    stdin: { contents: PROGRAM, resolveDir: `${import.meta.dirname}/../..` },
    bundle: true,
    platform: "browser",
    target: "es2022",
    write: false,
  });
  const context = createContext({ ...WEB_GLOBALS });
  runInContext(outputFiles[0]?.text ?? "", context);
  const outcome = JSON.parse(await context.main({ url: server.url, apiKey: server.key }));
  expect(outcome).toEqual([[0, 200, 255], "unsupported", "invalid_config"]);
});

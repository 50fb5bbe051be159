import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect, test } from "vitest";
import { CorralError } from "../../src/contract/errors.ts";
import { Connection } from "../../src/providers/hosted/connection.ts";
import { hostedComputer } from "../../src/providers/hosted/guest/computer.ts";
import { inPieces, quote } from "../../src/providers/hosted/guest/shell.ts";
import { RemoteError } from "../../src/providers/hosted/vendor.ts";
import { runloop } from "../../src/providers/hosted/vendors/runloop.ts";
import { cases } from "../support/cases.ts";

const SEEDED = cases(20261225, 300);

test("any text, once quoted, is that text to the shell", () => {
  const texts = fc.sample(fc.string({ unit: fc.constantFrom(..."'\"\\$`!*~ \n;(a)é") }), SEEDED);
  const printed = execFileSync("sh", ["-c", `printf '%s\\0' ${texts.map(quote).join(" ")}`], { encoding: "utf8" });
  expect(printed.split("\0").slice(0, -1)).toEqual(texts);
});

test("whatever a hosted guest replies gives a result or one of Corral's errors", async () => {
  const packed = fc.constantFrom(
    "",
    "81a4 1 0 0 5\0/a\0\0",
    "x\0\0\0",
    "41ed 1 0 0 99999999999999\0/\0\0",
    "{}",
    "null",
  );
  const word = fc.oneof(
    fc.constantFrom("ok", "failed", "-", "late", "0", "12", "-1", "1e99", "0123456789ab"),
    packed.map((text) => `=${btoa(text)}`),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(word), fc.boolean(), async (words, isMarked) => {
      const adapter = {
        exec: async () => `${isMarked ? "corral-reply" : ""} ${words.join(" ")}\n`,
        writeFile: async () => {},
      };
      const { commands, files } = hostedComputer({ title: "Cloud", use: (_, work) => work(adapter, "id") });
      const launch = { command: "true", env: {} };
      const calls = [
        commands.list(),
        commands.start(launch),
        files.stat({ path: "a" }),
        files.list({ path: "a" }, 1),
        files.writeArchive({ path: "a" }, []),
      ];
      for (const { reason } of await Promise.allSettled(calls)) if (reason) expect(reason).toBeInstanceOf(CorralError);
    }),
    SEEDED,
  );
});

test("bytes are cut into bounded pieces, and none is lost", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.uint8Array()), fc.integer({ min: 1, max: 9 }), async (chunks, size) => {
      const pieces = [];
      for await (const piece of inPieces(chunks, size)) pieces.push(piece);
      expect([Buffer.concat(pieces), pieces.every(({ length }) => length <= size)]).toEqual([
        Buffer.concat(chunks),
        true,
      ]);
    }),
    SEEDED,
  );
});

test("a missing SDK gives its install line, and an error never shows the token or an address", async () => {
  const missing = Object.assign(new Error("Cannot find package"), { code: "ERR_MODULE_NOT_FOUND" });
  const connection = new Connection(
    { ...runloop, connect: () => Promise.reject(missing) },
    { token: "hunter2" },
    "corral-x",
  );
  await expect(connection.adapter()).rejects.toThrow("npm install --no-save @runloop/api-client@1.32.0");
  const { message } = connection.explain(new RemoteError("unclear", "hunter2 at wss://example.com/x?env=A"), "run");
  expect(message).toContain("([token] at [address])");
});

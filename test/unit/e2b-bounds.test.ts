import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { namesIn } from "../../src/edges/e2b/envd/entries.ts";
import { FileMetadata } from "../../src/edges/e2b/envd/file-metadata.ts";
import { watchCaller } from "../../src/edges/requests.ts";
import { Tokens } from "../../src/gateway/tokens.ts";
import { Turns } from "../../src/sandboxes/turns.ts";

test("only a line feed starts a row of /etc/passwd", () => {
  expect([...namesIn("a:x:1:\rb:x:2:\u2028c:x:3:\r\nd:x:4:\n")]).toEqual([
    [4, "d"],
    [1, "a"],
  ]);
});

test("one call reads a bounded amount of metadata", async () => {
  const largest = Buffer.from(JSON.stringify({ a: "x".repeat(65_000) }));
  const metadata = new FileMetadata({ read: () => [largest] }, undefined);
  for (let file = 0; file < 129; file++) expect(await metadata.get(`/${file}`)).toHaveProperty("a");
  await expect(metadata.get("/last")).rejects.toThrow("passes 8 MiB");
});

test("a caller's leaving is noticed behind another request, and after the event", async () => {
  const replies = [];
  const server = createServer((_incoming, outgoing) => replies.push(outgoing)).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const client = connect(server.address().port, "127.0.0.1");
  client.write("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n".repeat(2));
  await expect.poll(() => replies.length).toBe(2);
  const watched = replies.map(watchCaller);
  expect(watched.map(({ signal }) => signal.aborted)).toEqual([false, false]);
  client.destroy();
  await expect.poll(() => watched.map(({ signal }) => signal.aborted)).toEqual([true, true]);
  expect(watchCaller(replies[0]).signal.aborted).toBe(true);
});

test("searches for a signature's sandbox are bounded, and cost nothing once their callers have gone", async () => {
  // With no store, a search that began would fail.
  const tokens = new Tokens({ turns: new Turns() });
  const search = () => tokens.find("access", () => true, AbortSignal.abort());
  const waiting = Array.from({ length: 1000 }, search);
  await expect(search()).rejects.toMatchObject({ code: "too_many_operations" });
  expect(new Set(await Promise.all(waiting))).toEqual(new Set([undefined]));
  expect(await search()).toBeUndefined();
});

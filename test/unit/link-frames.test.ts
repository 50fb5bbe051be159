import { once } from "node:events";
import { connect, createServer } from "node:net";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { ExitStatus } from "../../src/contract/commands.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { readEnding } from "../../src/worker/guest/exit-status.ts";
import { OutputReader } from "../../src/worker/guest/output-reader.ts";
import { GuestPorts } from "../../src/worker/guest/ports.ts";
import { Connection } from "../../src/worker/link/connection.ts";
import { Fields, Frame, FrameSplitter, Op, PROTOCOL_VERSION } from "../../src/worker/link/frames.ts";
import { Link } from "../../src/worker/link/link.ts";
import { cases } from "../support/cases.ts";

const seeded = cases(20261225, 300);
const bytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map((array) => Buffer.from(array));

function cut(whole, sizes) {
  const pieces = [];
  for (let at = 0, turn = 0; at < whole.length; at += pieces.at(-1).length) {
    pieces.push(whole.subarray(at, at + sizes[turn++ % sizes.length]));
  }
  return pieces;
}
const pieceSizes = fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 });

test("frames come back as they were written, however the stream is cut", () => {
  const message = fc.record({ op: fc.nat(255), ref: fc.nat(2 ** 32 - 1), size: fc.maxSafeNat(), text: bytes(200) });
  const property = fc.property(fc.array(message), pieceSizes, (messages, sizes) => {
    const stream = Buffer.concat(
      messages.map(({ op, ref, size, text }) => new Fields().u64(size).string(text).toFrame(op, ref)),
    );
    const splitter = new FrameSplitter();
    const frames = cut(stream, sizes).flatMap((piece) => splitter.push(piece));
    expect(
      frames.map((frame) => ({ op: frame.op, ref: frame.ref, size: frame.u64(), text: frame.bytes(200) })),
    ).toEqual(messages);
  });
  fc.assert(property, seeded);
});

test("a frame that claims to be huge is refused at its header", () => {
  expect(() => new FrameSplitter().push(Buffer.from([0, 0, 0, 1, Op.data, 0, 0, 0, 0]))).toThrow("too large");
});

test("any bytes give a valid exit status or a clean refusal", () => {
  const nearlyRight = fc.tuple(bytes(20), bytes(40), bytes(20)).map(([head, name, tail]) =>
    new Fields()
      .raw(Buffer.concat([head], 20))
      .string(name)
      .raw(tail)
      .toFrame(0)
      .subarray(9),
  );
  let accepted = 0;
  const property = fc.property(fc.oneof(bytes(80), nearlyRight), (payload) => {
    let ending;
    try {
      ending = readEnding(new Frame(Op.exit, 1, payload), 128);
    } catch (error) {
      return void expect(error).toBeInstanceOf(CorralError);
    }
    accepted++;
    expect(ExitStatus.parse(ending.status).exit_code).toBeLessThan(256);
  });
  fc.assert(property, seeded);
  expect(accepted).toBeGreaterThan(10);
});

/** A link on loopback, with the test playing the init. */
async function linkToScript() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const link = new Link(server, "token");
  onTestFinished(() => link.close(new Error("done")));
  const dial = (token = "token", version = PROTOCOL_VERSION, channel = 0) => {
    const guest = new Connection(connect(server.address().port, "127.0.0.1"));
    guest.post(new Fields().u32(version).string(token).toFrame(Op.hello, channel));
    return guest;
  };
  return { link, dial };
}

const data = (ref, offset, text) => new Fields().u32(0).u64(offset).raw(Buffer.from(text)).toFrame(Op.data, ref);
const follow = (link) =>
  new OutputReader(link, { processId: 1, from: { stdout: 0, stderr: 0 }, memoryMib: 128 }).read(
    new AbortController().signal,
  );

test("a wrong token or version gets no requests", async () => {
  const { link, dial } = await linkToScript();
  link.call(Op.census).catch(() => {});
  await expect(dial("other").receive()).rejects.toThrow("closed");
  await expect(dial("token", 99).receive()).rejects.toThrow("closed");
  expect((await dial().receive()).op).toBe(Op.census);
});

test("when the init dials again, output resumes at its offset and a jump is reported as a gap", async () => {
  const { link, dial } = await linkToScript();
  const output = follow(link);
  const first = dial();
  first.post(data((await first.receive()).ref, 0, "abc"));
  expect((await output.next()).value).toMatchObject({ type: "data", offset: 0 });
  first.close();

  const second = dial();
  const attach = await second.receive();
  const [_process, _credit, offset] = [attach.u64(), attach.u32(), attach.u64()];
  expect(offset).toBe(3);
  second.post(data(attach.ref, 10, "xyz"));
  expect((await output.next()).value).toEqual({ type: "gap", stream: "stdout", offset: 3, sizeBytes: 7 });
  expect((await output.next()).value).toMatchObject({ type: "data", offset: 10 });
});

test("an init that sends more than its credit is cut off, not buffered", async () => {
  const { link, dial } = await linkToScript();
  const output = follow(link);
  const guest = dial();
  const { ref } = await guest.receive();
  const census = link.call(Op.census);
  const censusRef = (await guest.receive()).ref;
  for (let index = 0; index < 100; index++) await guest.send(data(ref, index * 100_000, "x".repeat(100_000)));
  guest.post(new Fields().u32(0).toFrame(Op.ok, censusRef));
  await census;
  let heldBytes = 0;
  const drain = async () => {
    for await (const piece of output) heldBytes += piece.bytes.length;
  };
  await expect(drain()).rejects.toThrow("more output than it was asked for");
  expect(heldBytes).toBeLessThanOrEqual(600_000);
});

const portsOn = (link) => new GuestPorts(async () => ({ link, [Symbol.dispose]() {} }), { touch() {} });

test("an init from before ports could be reached gets its caller told what to do", async () => {
  const { link, dial } = await linkToScript();
  const connecting = portsOn(link).connect(80, new AbortController().signal);
  const guest = dial();
  const ENOSYS = 38;
  guest.post(
    new Fields()
      .u32(0)
      .u32(ENOSYS)
      .toFrame(Op.fail, (await guest.receive()).ref),
  );
  await expect(connecting).rejects.toMatchObject({ code: "unsupported", message: expect.stringContaining("Stop it") });
});

test("whatever frames come on a port's connection, it yields only their data and then ends or fails cleanly", async () => {
  const { link, dial } = await linkToScript();
  const [ports, control] = [portsOn(link), dial()];
  const frame = fc.record({ op: fc.constantFrom(Op.ok, Op.data, Op.data, Op.fail, Op.exit), payload: bytes(12) });
  const property = fc.asyncProperty(fc.array(frame), async (frames) => {
    const pieces = [];
    const read = async () => {
      for await (const piece of await ports.connect(80, new AbortController().signal)) pieces.push(piece);
    };
    const reading = read().catch((error) => expect(error).toBeInstanceOf(CorralError));
    const guest = dial("token", PROTOCOL_VERSION, (await control.receive()).u32());
    for (const { op, payload } of frames) guest.post(new Fields().raw(payload).toFrame(op));
    await Promise.all([guest.finish(), reading]);
    const sent = Buffer.concat(frames.flatMap(({ op, payload }) => (op === Op.data ? payload : [])));
    expect(sent.toString("hex").startsWith(Buffer.concat(pieces).toString("hex"))).toBe(true);
  });
  await fc.assert(property, cases(20261225, 100));
  await expect.poll(() => ports.openCount).toBe(0);
});

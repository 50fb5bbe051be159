/** Every reply of the init's, as it should be and then garbled. */
import { EventEmitter } from "node:events";
import { Duplex, Readable } from "node:stream";
import fc from "fast-check";
import { Header } from "tar/header";
import { expect, test } from "vitest";
import { z } from "zod";
import { ExitStatus, ProcessInfo } from "../../src/contract/commands.ts";
import { CorralError } from "../../src/contract/errors.ts";
import { FileEntry } from "../../src/contract/files.ts";
import { GuestCommands } from "../../src/worker/guest/commands.ts";
import { GuestFiles } from "../../src/worker/guest/files.ts";
import { Connection } from "../../src/worker/link/connection.ts";
import { Fields, FrameSplitter, HEADER_BYTES, Op, PROTOCOL_VERSION } from "../../src/worker/link/frames.ts";
import { Link } from "../../src/worker/link/link.ts";
import { cases, garbled } from "../support/cases.ts";
import { tarOf } from "../support/tars.ts";

const never = () => new AbortController().signal;
const all = (items) => Readable.from(items).toArray();

function socket(onWrite = (_bytes) => {}) {
  const stream = new Duplex({ read() {}, write: (bytes, _, done) => done(void onWrite(bytes)) });
  return Object.assign(stream, { setNoDelay: () => stream, resetAndDestroy: () => stream.destroy() });
}

const wakeWith = (link) => async () => ({ link, [Symbol.dispose]() {} });

const OK = new Fields().toFrame(Op.ok);
const FAIL = new Fields().u32(0).u32(2).toFrame(Op.fail);
const [FILE, FOLDER, LINK] = [0o100644, 0o40755, 0o120777];
const status = (name, mode) =>
  new Fields().string(name).u32(mode).u32(0).u32(0).u64(3).u64(1e12).string("to").toFrame(Op.item);
const DATA = new Fields().raw(Buffer.from("abc")).toFrame(Op.data);
const change = (kind) => new Fields().u32(kind).string("/a").toFrame(Op.item);
const ONE = [status("/a", FILE), OK];
const LISTING = [status("d", FOLDER), status("f", FILE), status("l", LINK), OK, OK];
const TAR = await tarOf([{ name: "f", content: "abc" }]);
const path = { path: "a" };
const bytes = z.instanceof(Buffer);

/** A file's connection carries these bytes, and then closes. */
function filesThatHear(replies: Buffer[]) {
  const guest = socket();
  for (const reply of [...replies, null]) guest.push(reply);
  return new GuestFiles(wakeWith({ dial: async () => new Connection(guest) }));
}

/** A request of type `op` gets the replies and then a refusal, so that nothing waits. Their lengths and refs are mended. */
function commandsThatHear(replies: Buffer[], op: Op) {
  const [server, requests] = [Object.assign(new EventEmitter(), { close() {} }), new FrameSplitter()];
  const guest = socket((written) => {
    for (const request of requests.push(written)) {
      for (const reply of request.op === op ? [...replies, FAIL] : [OK]) {
        guest.push(new Fields().raw(reply.subarray(HEADER_BYTES)).toFrame(reply[4] ?? 0, request.ref));
      }
    }
  });
  const link = new Link(server, "token");
  server.emit("connection", guest);
  guest.push(new Fields().u32(PROTOCOL_VERSION).string("token").toFrame(Op.hello));
  return new GuestCommands(wakeWith(link), 128, () => undefined);
}

async function check(replies: Buffer[], call: (replies: Buffer[]) => Promise<unknown>, result: z.ZodType) {
  result.parse(await call(replies));
  const property = fc.asyncProperty(garbled(replies), async (heard) => {
    await call(heard).then(result.parse, (error) => expect(error, error.stack).toBeInstanceOf(CorralError));
  });
  await fc.assert(property, cases(20261231, 100));
}

test.each([
  ["stat", ONE, (files) => files.stat(path), FileEntry],
  ["write", ONE, (files) => files.write(path, [DATA]), FileEntry],
  ["mkdir", ONE, (files) => files.mkdir(path), FileEntry],
  ["move", ONE, (files) => files.move({ from: "a", to: "b" }), FileEntry],
  ["remove", [OK], (files) => files.remove(path, true), z.undefined()],
  ["list", [...ONE, ...LISTING], (files) => files.list(path, 3), z.array(FileEntry)],
  ["read", [ONE[0], DATA, DATA, OK], (files) => all(files.read(path)), z.array(bytes)],
  [
    "watch",
    [change(0), change(1), change(5), change(6), OK],
    (files) => all(files.watch(path, true, never())),
    z.array(z.object({ type: z.enum(["ready", "create", "write", "remove", "chmod", "overflow"]) })),
  ],
  [
    "readArchive",
    [...LISTING, ONE[0], DATA, OK],
    async (files) => Buffer.concat(await all(files.readArchive(path))),
    bytes.refine((tar) => tar.length % 512 === 0),
  ],
  ["writeArchive", [...ONE, ...ONE], (files) => files.writeArchive(path, [TAR]), z.object({ entries: z.literal(1) })],
])("the replies to %s give a valid result or one of Corral's errors", (_name, replies, call, result) =>
  check(replies, (heard) => call(filesThatHear(heard)), result),
);

const withEnding = (fields) => fields.u32(1).u32(0).u32(0).u64(0).string("name").u64(3).u64(3);
const PROCESS = withEnding(new Fields().u64(7).u32(9).u32(0).u64(1e12).string("ls").u32(1)).toFrame(Op.item);
const output = (stream, offset) => new Fields().u32(stream).u64(offset).raw(Buffer.from("abc")).toFrame(Op.data);
const OUTPUT = [output(0, 0), output(1, 0), output(0, 9), withEnding(new Fields()).toFrame(Op.exit)];
const launch = { command: "ls", env: {}, maxOutputBytes: 4 };
const bounded = bytes.refine(({ length }) => length <= launch.maxOutputBytes);
const ID = "000000000007";

test.each([
  ["start", Op.spawn, [new Fields().u32(9).toFrame(Op.ok)], (commands) => commands.start(launch), ProcessInfo],
  ["list", Op.processes, [PROCESS, PROCESS, OK], (commands) => commands.list(), z.array(ProcessInfo)],
  ["note", Op.note, [new Fields().string("note").toFrame(Op.ok)], (commands) => commands.note(ID), z.string()],
  ["feed", Op.stdin, [OK], (commands) => commands.feed(ID, { bytes: [DATA], close: true }, never()), z.undefined()],
  [
    "run",
    Op.attach,
    OUTPUT,
    (commands) => commands.run(launch, never()),
    z.object({ status: ExitStatus, stdout: bounded, stderr: bounded }),
  ],
  [
    "output",
    Op.attach,
    OUTPUT,
    (commands) => all(commands.output(ID, { stdout: 0, stderr: 0 }, never())),
    z.array(z.union([z.object({ offset: z.int() }), z.object({ status: ExitStatus })])),
  ],
])("the replies to a command's %s give a valid result or one of Corral's errors", (_name, op, replies, call, result) =>
  check(replies, (heard) => call(commandsThatHear(heard, op)), result),
);

test("a folder is packed whatever the times of its files", async () => {
  const late = new Fields()
    .string("d")
    .u32(FOLDER)
    .u32(0)
    .u32(0)
    .u64(0)
    .u64(Date.UTC(2300, 0) + 1)
    .string("");
  const pieces = await all(filesThatHear([late.toFrame(Op.item), OK, OK]).readArchive(path));
  expect(new Header(pieces[0]).mtime).toEqual(new Date(Date.UTC(2300, 0)));
});

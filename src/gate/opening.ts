/** The first bytes that a guest sends on a connection, and whether they are a TLS greeting. */
import type { Socket } from "node:net";
import { wireName } from "../contract/rules.ts";
import { KIB } from "../contract/units.ts";
import { refuse } from "./refusals.ts";

export const TLS_PORT = 443;
const MAX_HELLO_BYTES = 32 * KIB;
const MAX_RECORDS = 64;
const HELLO_TIMEOUT_MS = 10_000;
const RECORD = { headerBytes: 5, firstType: 20, handshake: 22, lastType: 24 };
const CLIENT_HELLO = 1;
const EXTENSION = { serverName: 0, protocols: 16 };

export interface Hello {
  serverName: string | undefined;
  /** ALPN. */
  protocols: string[];
}

const malformed = () => refuse.malformed("a TLS greeting that cannot be read");

class Reader {
  #rest: Buffer;

  constructor(bytes: Buffer) {
    this.#rest = bytes;
  }

  get isDone(): boolean {
    return this.#rest.length === 0;
  }

  take(length: number): Buffer {
    if (length > this.#rest.length) throw malformed();
    const taken = this.#rest.subarray(0, length);
    this.#rest = this.#rest.subarray(length);
    return taken;
  }

  number(sizeBytes: number): number {
    return this.take(sizeBytes).readUIntBE(0, sizeBytes);
  }

  /** A field that starts with its own length. */
  vector(lengthBytes: number): Buffer {
    return this.take(this.number(lengthBytes));
  }
}

function readServerName(extension: Reader): string {
  const list = new Reader(extension.vector(2));
  const type = list.number(1);
  const text = list.vector(2).toString("latin1");
  // A server might pick another of several names than we do.
  if (type !== 0 || !list.isDone || !extension.isDone) throw malformed();
  // Some clients send an address here, against the standard.
  const name = wireName(text) ?? /^[\d.]{7,15}$/.exec(text)?.[0];
  if (!name) throw malformed();
  return name;
}

function readHello(body: Reader): Hello {
  const hello: Hello = { serverName: undefined, protocols: [] };
  // The version and the random bytes; then the session, the ciphers and the compression methods.
  body.take(2 + 32);
  for (const lengthBytes of [1, 2, 1]) body.vector(lengthBytes);
  const extensions = new Reader(body.isDone ? Buffer.alloc(0) : body.vector(2));
  if (!body.isDone) throw malformed();
  while (!extensions.isDone) {
    const type = extensions.number(2);
    const extension = new Reader(extensions.vector(2));
    if (type === EXTENSION.serverName) {
      if (hello.serverName) throw malformed();
      hello.serverName = readServerName(extension);
    } else if (type === EXTENSION.protocols) {
      const list = new Reader(extension.vector(2));
      while (!list.isDone) hello.protocols.push(list.vector(1).toString("latin1"));
    }
  }
  return hello;
}

/** A greeting may be cut into several records, which is an old way past filters. */
function joinRecords(bytes: Buffer): Hello | "incomplete" {
  const pieces: Buffer[] = [];
  let joinedBytes = 0;
  let neededBytes: number | undefined;
  for (let at = 0; neededBytes === undefined || joinedBytes < neededBytes; ) {
    if (bytes.length < at + RECORD.headerBytes) return "incomplete";
    const end = at + RECORD.headerBytes + bytes.readUInt16BE(at + 3);
    if (bytes[at] !== RECORD.handshake || end > MAX_HELLO_BYTES || pieces.length >= MAX_RECORDS) throw malformed();
    if (bytes.length < end) return "incomplete";
    pieces.push(bytes.subarray(at + RECORD.headerBytes, end));
    joinedBytes += end - at - RECORD.headerBytes;
    if (joinedBytes >= 4) neededBytes ??= 4 + Buffer.concat(pieces, 4).readUIntBE(1, 3);
    at = end;
  }
  const message = new Reader(Buffer.concat(pieces));
  if (message.number(1) !== CLIENT_HELLO) throw malformed();
  return readHello(new Reader(message.vector(3)));
}

/**
 * Throws a refusal for TLS that cannot be read. On TLS's own port any kind of record counts as TLS, since servers
 * skip some kinds before a greeting. Elsewhere only a greeting does, since other protocols may start with those bytes.
 */
export function classifyOpening(bytes: Buffer, port: number): Hello | "other" | "incomplete" {
  const [type, major = 3, , , , message = CLIENT_HELLO] = bytes;
  if (type === undefined) return "incomplete";
  const isTls =
    port === TLS_PORT
      ? type >= RECORD.firstType && type <= RECORD.lastType
      : type === RECORD.handshake && major === 3 && message === CLIENT_HELLO;
  return isTls ? joinRecords(bytes) : "other";
}

export interface Opening {
  bytes: Buffer;
  hello: Hello | undefined;
}

/** Waits as long as the guest stays silent, since in some protocols the server speaks first. Leaves it paused. */
export function readOpening(guest: Socket, port: number): Promise<Opening> {
  return new Promise((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    let timer: NodeJS.Timeout | undefined;
    const settle = (outcome: Hello | undefined | Error) => {
      clearTimeout(timer);
      guest.pause().off("data", onData).off("end", onEnd).off("close", onEnd);
      if (outcome instanceof Error) reject(outcome);
      else resolve({ bytes, hello: outcome });
    };
    const onEnd = () => settle(bytes.length > 0 ? malformed() : undefined);
    const onData = (piece: Buffer) => {
      bytes = Buffer.concat([bytes, piece]);
      try {
        const kind = classifyOpening(bytes, port);
        if (kind === "incomplete") timer ??= setTimeout(onEnd, HELLO_TIMEOUT_MS);
        else settle(kind === "other" ? undefined : kind);
      } catch (error) {
        settle(error as Error);
      }
    };
    guest.on("data", onData).on("end", onEnd).on("close", onEnd);
  });
}

/** The guest's name server. It speaks the protocol; `Names` decides. */
import packet, { type Answer, type Question } from "dns-packet";
import { wireName } from "../contract/rules.ts";

const MAX_QUERY_BYTES = 512;
const MAX_REPLY_BYTES = 1232;
/** Short, so that a change of policy is soon seen by programs that cache. */
const TTL_S = 5;
const OPCODE_BITS = 0x7800;
const RCODE = { ok: 0, badQuery: 1, failure: 2, noSuchName: 3 };

/** A record without its name and lifetime. */
export type Found = Pick<Answer & { data: unknown }, "type" | "data">;

/** Resolves to undefined for a name that is refused or does not exist, and throws when that cannot be told. */
export type Names = (name: string, type: Question["type"]) => Promise<Found[] | undefined>;

function decodeQuery(bytes: Buffer): packet.Packet | undefined {
  try {
    const query = bytes.length <= MAX_QUERY_BYTES ? packet.decode(bytes) : undefined;
    return query?.type === "query" ? query : undefined;
  } catch {
    return undefined;
  }
}

/** The reply to one datagram, if it deserves one. Never throws. */
export async function answerQuery(bytes: Buffer, names: Names): Promise<Buffer | undefined> {
  const query = decodeQuery(bytes);
  if (!query) return undefined;
  const { id, flags = 0, questions = [] } = query;
  const [question] = questions;
  const name = question && wireName(question.name);
  const reply = (rcode: number, found: Found[] = []): Buffer => {
    const answers = found.map((record) => ({ ...record, name: question?.name, ttl: TTL_S }) as Answer);
    const bytes = packet.encode({
      ...{ id, type: "response", flags: packet.RECURSION_DESIRED | packet.RECURSION_AVAILABLE | rcode },
      ...{ questions: rcode === RCODE.badQuery ? [] : questions, answers },
    });
    return bytes.length > MAX_REPLY_BYTES && found.length > 0 ? reply(rcode, found.slice(0, found.length >> 1)) : bytes;
  };
  if (!question || questions.length > 1 || flags & OPCODE_BITS) return reply(RCODE.badQuery);
  // Tools ask for the names of addresses in passing, which is no attempt to reach anything.
  if (!name || name.endsWith(".arpa")) return reply(RCODE.noSuchName);
  try {
    const found = await names(name, question.type);
    return found ? reply(RCODE.ok, found) : reply(RCODE.noSuchName);
  } catch {
    return reply(RCODE.failure);
  }
}

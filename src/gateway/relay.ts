/** For an edge that keeps something in one server's memory, when the next request about it comes to another. */
import { randomUUID } from "node:crypto";
import { CorralError } from "../contract/errors.ts";
import type { Logger } from "../contract/logger.ts";
import type { Peers } from "../contract/peers.ts";

/** A message holds 8,000 bytes. A character may take seven, once it has been quoted. */
const PIECE_LENGTH = 1000;
const ANSWER_LIMIT_MS = 10_000;
const ANSWERS = "answers";

interface Question<Body> {
  id: string;
  /** Without it, it is for every server, and none answers. */
  to?: string;
  body: Body;
}

type Piece = [questionId: string, isLast: boolean, text: string];

/** Bodies are JSON, and a question's must be short. */
export class Relay {
  readonly #peers: Peers;
  readonly #log: Logger;
  readonly #waiting = new Map<string, { text: string; resolve(text: string): void }>();

  constructor(peers: Peers, log: Logger) {
    this.#peers = peers;
    this.#log = log;
    peers.hear(ANSWERS, (message) => {
      const [id, isLast, text]: Piece = JSON.parse(message);
      const waiting = this.#waiting.get(id);
      if (!waiting) return;
      waiting.text += text;
      if (isLast) waiting.resolve(waiting.text);
    });
  }

  /** Empty for the only server of its database. */
  get serverId(): string {
    return this.#peers.id;
  }

  serve<Body>(topic: string, answer: (body: Body) => unknown): void {
    this.#peers.hear(topic, (message) => {
      const { id, to, body }: Question<Body> = JSON.parse(message);
      if (to === undefined) answer(body);
      else if (to === this.serverId) this.#reply(id, JSON.stringify(answer(body))).catch(this.#report);
    });
  }

  /** To all the others. It may be lost. */
  announce(topic: string, body: unknown): void {
    this.#peers.tell(topic, JSON.stringify({ id: "", body })).catch(this.#report);
  }

  /** Undefined if that server has gone. */
  async ask<Answer>(to: string, topic: string, body: unknown): Promise<Answer | undefined> {
    if (!(await this.#peers.isAlive(to))) return undefined;
    const id = randomUUID();
    let timer: NodeJS.Timeout | undefined;
    try {
      return JSON.parse(
        await new Promise<string>((resolve, reject) => {
          const silence = "Another of this cluster's servers has that, and did not answer. Try again.";
          timer = setTimeout(() => reject(new CorralError("sandbox_unavailable", silence)), ANSWER_LIMIT_MS);
          this.#waiting.set(id, { text: "", resolve });
          this.#peers.tell(topic, JSON.stringify({ id, to, body })).catch(reject);
        }),
      );
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(id);
    }
  }

  async #reply(id: string, text: string): Promise<void> {
    for (let start = 0; start < text.length; start += PIECE_LENGTH) {
      const piece: Piece = [id, start + PIECE_LENGTH >= text.length, text.slice(start, start + PIECE_LENGTH)];
      await this.#peers.tell(ANSWERS, JSON.stringify(piece));
    }
  }

  readonly #report = (err: unknown) => this.#log.warn({ err }, "cannot reach the other servers");
}

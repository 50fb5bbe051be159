/**
 * The addresses that one guest is given for names, from 198.18.0.0/15, which no real host has. They are kept in a
 * file of `index name` lines, because a guest's programs remember them across a restart of the server.
 */
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";

const CAPACITY = 4096;
/** Indexes avoid a last byte of 0 or 255, which some programs take for a network or a broadcast. */
const PER_BLOCK = 254;
const INDEXES = 2 * 256 * PER_BLOCK;

function addressOf(index: number): string {
  const block = Math.floor(index / PER_BLOCK);
  return `198.${18 + (block >> 8)}.${block & 255}.${(index % PER_BLOCK) + 1}`;
}

export const isStandIn = (address: string): boolean => /^198\.1[89]\./.test(address);

export class StandIns {
  readonly #path: string;
  /** Least recently looked up first. */
  readonly #indexes = new Map<string, number>();
  readonly #names = new Map<string, string>();
  #nextIndex = 0;
  #lines = 0;

  constructor(path: string) {
    this.#path = path;
    const text = existsSync(path) ? readFileSync(path, "utf8") : "";
    for (const [, index, name = ""] of text.matchAll(/^(\d+) (\S+)\n/gm)) this.#add(name, Number(index));
  }

  nameAt(address: string): string | undefined {
    return this.#names.get(address);
  }

  addressFor(name: string): string {
    let index = this.#indexes.get(name);
    if (index === undefined) {
      for (index = this.#nextIndex; this.#names.has(addressOf(index)); ) index = (index + 1) % INDEXES;
      this.#add(name, index);
      this.#save(name, index);
    }
    this.#indexes.delete(name);
    this.#indexes.set(name, index);
    return addressOf(index);
  }

  #add(name: string, index: number): void {
    this.#forget(name);
    this.#forget(this.#names.get(addressOf(index)));
    if (this.#indexes.size >= CAPACITY) this.#forget(this.#indexes.keys().next().value);
    this.#indexes.set(name, index);
    this.#names.set(addressOf(index), name);
    this.#nextIndex = (index + 1) % INDEXES;
    this.#lines++;
  }

  #forget(name = ""): void {
    const index = this.#indexes.get(name);
    if (index !== undefined) this.#names.delete(addressOf(index));
    this.#indexes.delete(name);
  }

  #save(name: string, index: number): void {
    try {
      if (this.#lines > 2 * CAPACITY) {
        writeFileSync(this.#path, [...this.#indexes].map((entry) => `${entry[1]} ${entry[0]}\n`).join(""));
        this.#lines = this.#indexes.size;
      } else {
        appendFileSync(this.#path, `${index} ${name}\n`);
      }
    } catch {
      // The address still works. Only after a restart would the guest have to look the name up again.
    }
  }
}

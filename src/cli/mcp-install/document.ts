/** A client's file in memory. Each edit returns new bytes, after proving that only our entry differs. */
import { isDeepStrictEqual } from "node:util";
import type { Client } from "./clients.ts";
import { type Decoded, decode } from "./encoding.ts";
import { json } from "./json.ts";
import { isTable, type Scaffold, type Syntax, type Table, Unusable } from "./syntax.ts";
import { toml } from "./toml.ts";

export const ENTRY_NAME = "corral";

export interface Change {
  /** Within the entry. */
  path: string[];
  value: unknown;
}

interface Content {
  entry: unknown;
  otherServers: Table;
  otherSettings: Table;
}

export class ClientDocument {
  /** Whatever is named `corral`, ours or not. */
  readonly entry: unknown;
  readonly isUtf16: boolean;
  readonly #syntax: Syntax;
  readonly #section: string;
  readonly #decoded: Decoded;
  readonly #content: Content;

  /** Throws `Unusable`, as do the edits. */
  constructor({ syntax, section }: Pick<Client, "syntax" | "section">, bytes: Buffer) {
    this.#syntax = { json, toml }[syntax];
    this.#section = section;
    this.#decoded = decode(bytes);
    this.#content = this.#read(this.#decoded.text);
    this.entry = this.#content.entry;
    this.isUtf16 = this.#decoded.isUtf16;
  }

  add(entry: Table): { bytes: Buffer; scaffold: Scaffold } {
    const { text, scaffold } = this.#syntax.add(this.#decoded.text, this.#section, ENTRY_NAME, entry);
    return { bytes: this.#verified(text, entry), scaffold };
  }

  /** Leaves the rest of the entry alone, since people add timeouts and approvals to it. */
  update(changes: Change[]): Buffer {
    const expected = structuredClone(this.entry) as Table;
    let text = this.#decoded.text;
    for (const { path, value } of changes) {
      text = this.#syntax.replace(text, [this.#section, ENTRY_NAME, ...path], value);
      const parent = path.slice(0, -1).reduce((table, key) => table[key] as Table, expected);
      parent[path.at(-1) ?? ""] = value;
    }
    return this.#verified(text, expected);
  }

  remove(scaffold: Scaffold = {}): Buffer {
    return this.#verified(this.#syntax.remove(this.#decoded.text, this.#section, ENTRY_NAME, scaffold), undefined);
  }

  #read(text: string): Content {
    // The clone gives every table the same prototype, which the comparison would otherwise trip on.
    const parsed = structuredClone(this.#syntax.parse(text, this.#section, ENTRY_NAME));
    const { [this.#section]: servers = {}, ...otherSettings } = parsed;
    if (!isTable(servers)) throw new Unusable(`"${this.#section}" does not hold servers by name`);
    const { [ENTRY_NAME]: entry, ...otherServers } = servers;
    return { entry, otherServers, otherSettings };
  }

  #verified(text: string, entry: unknown): Buffer {
    try {
      if (isDeepStrictEqual(this.#read(text), { ...this.#content, entry })) return this.#decoded.encode(text);
    } catch {
      // Reported below. A position would be one in a text that the user never sees.
    }
    throw new Unusable(`its layout is one in which Corral cannot change "${ENTRY_NAME}" alone`);
  }
}

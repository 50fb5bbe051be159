/** What the JSON and TOML editors share. Both splice text, since writing a parsed file anew would reformat it. */

export type Table = Record<string, unknown>;

/** What had to be added around an entry, which cannot be told from the file afterwards. */
export interface Scaffold {
  /** The outermost braces, in a file that had no value. */
  root?: boolean;
  /** The object that holds the servers. */
  section?: boolean;
  /** A line break before the brace that closed an empty object. */
  lineBreak?: boolean;
}

export interface Syntax {
  /** Throws `Unusable`. */
  parse(text: string, section: string, name: string): Table;
  add(text: string, section: string, name: string, entry: Table): { text: string; scaffold: Scaffold };
  /** Changes a value that is already there. */
  replace(text: string, path: string[], value: unknown): string;
  remove(text: string, section: string, name: string, scaffold: Scaffold): string;
}

/** Why a file cannot be edited. The reason never quotes the file, whose lines may hold secrets. */
export class Unusable extends Error {}

export const isTable = (value: unknown): value is Table =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date);

export const splice = (text: string, start: number, end: number, inserted = ""): string =>
  text.slice(0, start) + inserted + text.slice(end);

export const lineBreakOf = (text: string): string => /\r\n|\n|\r/.exec(text)?.[0] ?? "\n";

export function placeOf(text: string, offset: number): string {
  const lines = text.slice(0, offset).split(/\r\n|\n|\r/);
  return `line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}`;
}

/** Where the spaces and tabs that end at `offset` begin. */
export function beforeBlanks(text: string, offset: number): number {
  let start = offset;
  while (text[start - 1] === " " || text[start - 1] === "\t") start--;
  return start;
}

/** Where the line break that ends at `offset` begins, or `offset` if there is none. */
export function beforeLineBreak(text: string, offset: number): number {
  if (text.endsWith("\r\n", offset)) return offset - 2;
  return text[offset - 1] === "\n" || text[offset - 1] === "\r" ? offset - 1 : offset;
}

/** Where a match of a sticky pattern at `offset` ends, or `offset` if there is none. */
export function after(pattern: RegExp, text: string, offset: number): number {
  pattern.lastIndex = offset;
  return pattern.test(text) ? pattern.lastIndex : offset;
}

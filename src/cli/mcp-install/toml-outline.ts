/** Finds where a TOML file's headers and pairs are, which smol-toml does not tell. The text must already be valid. */
import { parse } from "smol-toml";
import { after, isTable, Unusable } from "./syntax.ts";

export interface Statement {
  kind: "header" | "pair" | "inline pair";
  /** From the top of the document. */
  path: string[];
  start: number;
  valueStart: number;
  end: number;
}

export const TRIVIA = /(?:\s+|#[^\n]*)*/y;
const BLANKS = /[ \t]*/y;
const KEY = /(?:[^"'=\]]+|"(?:[^"\\]|\\.)*"|'[^']*')+/y;
/** A multi-line string may end in two quotes of its own. */
const STRING = /"""(?:[^\\]|\\[\s\S])*?"{3,5}|'''[\s\S]*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'/y;
/** Dates may have a space in them. */
const BARE_VALUE = /[^\s,\]}#]+(?: \d[^\s,\]}#]*)?/y;

/** The parser knows the quotes and escapes of a dotted key. */
function partsOf(key: string): string[] {
  const parts: string[] = [];
  let level: unknown = parse(`${key} = 0`);
  while (isTable(level)) {
    const [part = ""] = Object.keys(level);
    parts.push(part);
    level = level[part];
  }
  return parts;
}

export function outline(text: string): Statement[] {
  const statements: Statement[] = [];

  function pastValue(start: number, path: string[]): number {
    const closer = { "[": "]", "{": "}" }[text.charAt(start)];
    if (!closer) {
      const end = after(text[start] === '"' || text[start] === "'" ? STRING : BARE_VALUE, text, start);
      if (end === start) throw new Unusable("it uses TOML that Corral cannot edit");
      return end;
    }
    let at = after(TRIVIA, text, start + 1);
    while (text[at] !== closer) {
      if (text[at] === ",") at++;
      else at = closer === "}" ? pastPair(at, path, "inline pair") : pastValue(at, [...path, "[]"]);
      at = after(TRIVIA, text, at);
    }
    return at + 1;
  }

  function pastPair(start: number, parent: string[], kind: Statement["kind"]): number {
    const equals = after(KEY, text, start);
    const path = [...parent, ...partsOf(text.slice(start, equals))];
    const valueStart = after(BLANKS, text, equals + 1);
    const statement = { kind, path, start, valueStart, end: valueStart };
    statements.push(statement);
    statement.end = pastValue(valueStart, path);
    return statement.end;
  }

  let table: string[] = [];
  for (let at = after(TRIVIA, text, 0); at < text.length; at = after(TRIVIA, text, at)) {
    if (text[at] !== "[") {
      at = pastPair(at, table, "pair");
      continue;
    }
    const brackets = text[at + 1] === "[" ? 2 : 1;
    const keyEnd = after(KEY, text, at + brackets);
    table = partsOf(text.slice(at + brackets, keyEnd));
    statements.push({ kind: "header", path: table, start: at, valueStart: at, end: keyEnd + brackets });
    at = keyEnd + brackets;
  }
  return statements;
}

/** Edits TOML. An entry is added as one table, and is found again however it has been rewritten since. */
import { parse, TomlError } from "smol-toml";
import { after, beforeBlanks, beforeLineBreak, isTable, lineBreakOf, type Syntax, splice, Unusable } from "./syntax.ts";
import { outline, type Statement, TRIVIA } from "./toml-outline.ts";

/** Our own keys are all bare. JSON's strings are TOML's too, once DEL is escaped. */
function inline(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  if (isTable(value)) return `{ ${Object.entries(value).map(pair).join(", ")} }`;
  return JSON.stringify(value).replaceAll("\x7f", "\\u007f");
}

const pair = ([key, value]: [string, unknown]) => `${key} = ${inline(value)}`;
const isUnder = ({ path }: Statement, prefix: string[]) => prefix.every((part, index) => path[index] === part);

const pairAt = (text: string, path: string[]) =>
  outline(text).find((found) => found.kind !== "header" && found.path.length === path.length && isUnder(found, path));

function removeInlinePair(text: string, { start, end }: Statement): string {
  const from = text[start - 1] === " " ? start - 1 : start;
  const next = after(TRIVIA, text, end);
  if (text[next] === ",") return splice(splice(text, next, next + 1), from, end);
  // TOML 1.0 allows no trailing comma here.
  const blanks = beforeBlanks(text, start);
  return splice(text, text[blanks - 1] === "," ? blanks - 1 : from, end);
}

function removeLines(text: string, { kind, start, end }: Statement): string {
  let from = beforeBlanks(text, start);
  const to = after(/[^\n]*\n?/y, text, end);
  const lineAboveEnd = beforeLineBreak(text, from);
  if (kind === "header" && text[lineAboveEnd - 1] === "\n") from = lineAboveEnd;
  // A file that did not end in a line break must not gain one.
  return splice(text, text[to - 1] === "\n" ? from : beforeLineBreak(text, from), to);
}

export const toml: Syntax = {
  parse(text) {
    try {
      return parse(text, { integersAsBigInt: "asNeeded" });
    } catch (error) {
      if (!(error instanceof TomlError)) throw error;
      const reason = error.message.split("\n")[0]?.replace("Invalid TOML document: ", "");
      throw new Unusable(`it is not valid TOML at line ${error.line}, column ${error.column} (${reason})`);
    }
  },

  add(text, section, name, entry) {
    // An inline table cannot be extended from outside its braces.
    const servers = pairAt(text, [section]);
    if (servers) {
      const inside = servers.valueStart + 1;
      const comma = text[after(TRIVIA, text, inside)] === "}" ? "" : ",";
      return { text: splice(text, inside, inside, ` ${pair([name, entry])}${comma}`), scaffold: {} };
    }
    const eol = lineBreakOf(text);
    const table = [`[${section}.${name}]`, ...Object.entries(entry).map(pair)].join(eol);
    if (text === "") return { text: table + eol, scaffold: {} };
    return { text: text + eol + (text.endsWith("\n") ? table + eol : eol + table), scaffold: {} };
  },

  replace(text, path, value) {
    const found = pairAt(text, path);
    return found ? splice(text, found.valueStart, found.end, inline(value)) : text;
  },

  remove(text, section, name) {
    const ours = outline(text).filter((statement) => isUnder(statement, [section, name]));
    const outermost = ours.filter(({ start }) => !ours.some((other) => other.start < start && start < other.end));
    return outermost.reduceRight(
      (edited, statement) => (statement.kind === "inline pair" ? removeInlinePair : removeLines)(edited, statement),
      text,
    );
  },
};

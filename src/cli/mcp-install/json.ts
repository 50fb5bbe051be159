/** Edits JSON that may have comments and trailing commas. jsonc-parser's own `modify` reformats neighbouring lines. */
import {
  findNodeAtLocation,
  getNodeValue,
  type Node,
  type ParseError,
  parseTree,
  printParseErrorCode,
} from "jsonc-parser";
import { after, beforeBlanks, beforeLineBreak, lineBreakOf, placeOf, type Syntax, splice, Unusable } from "./syntax.ts";

const OPTIONS = { allowTrailingComma: true, allowEmptyContent: true };
const TRIVIA = /(?:\s+|\/\/[^\r\n]*|\/\*[\s\S]*?\*\/)*/y;
const TRIVIA_ON_THIS_LINE = /(?:[ \t]+|\/\/[^\r\n]*|\/\*[\s\S]*?\*\/)*/y;

const endOf = (node: Node) => node.offset + node.length;
const propertiesNamed = (object: Node | undefined, name: string) =>
  object?.type === "object" ? (object.children ?? []).filter((property) => property.children?.[0]?.value === name) : [];

function nodeAt(text: string, path: string[]): Node | undefined {
  const root = parseTree(text, [], OPTIONS);
  return root && findNodeAtLocation(root, path);
}

function indentAt(text: string, offset: number): string {
  const start = Math.max(text.lastIndexOf("\n", offset), text.lastIndexOf("\r", offset)) + 1;
  return text.slice(start, after(/[ \t]*/y, text, start));
}

/** The new property goes first, so that no other line needs a comma. */
function addProperty(text: string, object: Node, name: string, value: unknown): { text: string; lineBreak: boolean } {
  const [first] = object.children ?? [];
  const inside = object.offset + 1;
  const lineEnd = after(TRIVIA_ON_THIS_LINE, text, inside);
  const opensLine = text[lineEnd] === "\n" || text[lineEnd] === "\r";
  if (first && !opensLine) {
    return {
      text: splice(text, inside, inside, `${JSON.stringify(name)}:${JSON.stringify(value)},`),
      lineBreak: false,
    };
  }
  const eol = lineBreakOf(text);
  const step = /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
  const outer = indentAt(text, object.offset);
  const newLine = eol + (first ? indentAt(text, first.offset) : outer + step);
  const property = `\n${JSON.stringify(name)}: ${JSON.stringify(value, null, step)}`.replaceAll("\n", newLine);
  const ending = first ? "," : opensLine ? "" : eol + outer;
  return { text: splice(text, lineEnd, lineEnd, property + ending), lineBreak: !opensLine };
}

function removeProperty(text: string, path: string[], lineBreak = false): string {
  const property = nodeAt(text, path)?.parent;
  if (!property) return text;
  const siblings = property.parent?.children ?? [];
  const end = endOf(property);
  const comma = after(TRIVIA, text, end);
  const hasComma = text[comma] === ",";
  let edited = hasComma ? splice(text, comma, comma + 1) : text;

  const indentStart = beforeBlanks(edited, property.offset);
  const previousLineEnd = beforeLineBreak(edited, indentStart);
  const nextLine = after(/[ \t]*(?:\r\n|\n|\r)/y, edited, end);
  // Joining what follows to the line above could put it inside a comment.
  const hasOwnLines = previousLineEnd < indentStart && nextLine > end;
  const start = hasOwnLines ? previousLineEnd : property.offset;
  const closingBrace = after(/(?:\r\n|\n|\r)[ \t]*(?=\})/y, edited, end);
  const endsInLineComment = after(TRIVIA, `${edited.slice(0, start)}}`, (property.parent?.offset ?? 0) + 1) > start;
  const closesUp = lineBreak && siblings.length === 1 && !endsInLineComment;
  edited = splice(edited, start, closesUp ? closingBrace : end);

  // A client that rewrote the file may have put the entry last, and may not accept a trailing comma.
  const previous = siblings[siblings.indexOf(property) - 1];
  if (hasComma || !previous) return edited;
  const previousComma = after(TRIVIA, edited, endOf(previous));
  return splice(edited, previousComma, previousComma + 1);
}

/** Empty, without even a comment. */
const isBare = (text: string, node?: Node) =>
  node !== undefined && /^\{\s*\}$/.test(text.slice(node.offset, endOf(node)));

function removeBareRoot(text: string): string {
  const root = nodeAt(text, []);
  if (!root || !isBare(text, root)) return text;
  const end = after(/\r\n|\n|\r/y, text, endOf(root));
  return splice(text, end > endOf(root) ? root.offset : beforeLineBreak(text, root.offset), end);
}

export const json: Syntax = {
  parse(text, section, name) {
    const errors: ParseError[] = [];
    const root = parseTree(text, errors, OPTIONS);
    const [error] = errors;
    if (error) {
      const reason = printParseErrorCode(error.error).replace(/\B[A-Z]/g, " $&");
      throw new Unusable(`it is not valid JSON at ${placeOf(text, error.offset)} (${reason.toLowerCase()})`);
    }
    if (!root) return {};
    if (root.type !== "object") throw new Unusable("it is not a JSON object");
    // Parsers disagree on which of two counts.
    const sections = propertiesNamed(root, section);
    const twin = sections[1] ?? propertiesNamed(sections[0]?.children?.[1], name)[1];
    if (twin) throw new Unusable(`"${twin.children?.[0]?.value}" appears again at ${placeOf(text, twin.offset)}`);
    return getNodeValue(root);
  },

  add(text, section, name, entry) {
    const root = nodeAt(text, []);
    if (!root) {
      const eol = lineBreakOf(text);
      const whole = JSON.stringify({ [section]: { [name]: entry } }, null, 2).replaceAll("\n", eol);
      const added = /(?:^|[\r\n])$/.test(text) ? whole + eol : eol + whole;
      return { text: text + added, scaffold: { root: true, section: true } };
    }
    const servers = findNodeAtLocation(root, [section]);
    const added = servers
      ? addProperty(text, servers, name, entry)
      : addProperty(text, root, section, { [name]: entry });
    return { text: added.text, scaffold: { section: !servers, lineBreak: added.lineBreak } };
  },

  replace(text, path, value) {
    const node = nodeAt(text, path);
    return node ? splice(text, node.offset, endOf(node), JSON.stringify(value)) : text;
  },

  remove(text, section, name, scaffold) {
    const withoutEntry = removeProperty(text, [section, name], scaffold.lineBreak && !scaffold.section);
    if (!scaffold.section || !isBare(withoutEntry, nodeAt(withoutEntry, [section]))) return withoutEntry;
    const withoutSection = removeProperty(withoutEntry, [section], scaffold.lineBreak);
    return scaffold.root ? removeBareRoot(withoutSection) : withoutSection;
  },
};

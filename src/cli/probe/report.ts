/** Lays the rows out for a person. */
import { printable } from "../output.ts";
import type { Cell, Row, Verdict } from "./rows.ts";

const HEADER = ["CHECK", "ON THIS MACHINE", "IN A SANDBOX", "VERDICT"];
const VERDICTS: Record<Verdict, string> = { isolated: "isolated", exposed: "EXPOSED", absent: "absent" };
/** What 100 columns leave for the first three, after the verdict and the gaps. */
const ROOM = 100 - VERDICTS.isolated.length - 3 * 2;
const NAMES_SHOWN = 6;

function nameLines(names: string[]): string[] {
  // "and 1 more" would take the line that the name needs.
  const shown = names.length > NAMES_SHOWN ? names.slice(0, NAMES_SHOWN - 1) : names;
  const rest = shown === names ? [] : [`and ${names.length - shown.length} more (see --json)`];
  return [...shown, ...rest].map((line) => `  ${line}`);
}

function cellLines({ text, names = [], placeholders = [] }: Cell): string[] {
  const harmless = placeholders.length > 0 ? ["placeholders, not keys:", ...nameLines(placeholders)] : [];
  return [text, ...nameLines(names), ...harmless].map(printable);
}

/** Narrows the widest column until all fit. */
function narrowToFit(widths: number[]): number[] {
  const fitted = widths.map((width) => Math.min(width, ROOM));
  while (fitted.reduce((sum, width) => sum + width) > ROOM) {
    const widest = Math.max(...fitted);
    fitted[fitted.indexOf(widest)] = widest - 1;
  }
  return fitted;
}

/** Breaks after a space or a separator if there is one, and indents what follows. */
function wrap(line: string, width: number): string[] {
  if (line.length <= width) return [line];
  const head = /^ *\S.{3,}[ /_]/.exec(line.slice(0, width))?.[0] ?? line.slice(0, width);
  return [head.trimEnd(), ...wrap(`    ${line.slice(head.length)}`, width)];
}

/** One array of cells for each line of the screen. */
export function tableLines(rows: Row[]): string[][] {
  const cells = rows.map((row) => [[row.check], cellLines(row.host), cellLines(row.sandbox), [VERDICTS[row.verdict]]]);
  const table = [HEADER.map((title) => [title]), ...cells];
  const widest = (column: number) => Math.max(...table.flatMap((row) => row[column] ?? []).map(({ length }) => length));
  const widths = narrowToFit([0, 1, 2].map(widest));
  return table.flatMap((row) => {
    const wrapped = row.map((lines, column) => lines.flatMap((line) => wrap(line, widths[column] ?? ROOM)));
    const height = Math.max(...wrapped.map(({ length }) => length));
    return Array.from({ length: height }, (_, line) => wrapped.map((lines) => lines[line] ?? ""));
  });
}

export function summarize(rows: Row[]): string {
  const found = rows.filter(({ verdict }) => verdict !== "absent").length;
  const exposed = rows.filter(({ verdict }) => verdict === "exposed").length;
  const inside = exposed === 0 ? "none" : `${exposed} (marked ${VERDICTS.exposed})`;
  return `Of the ${found} things found, an agent in a sandbox could reach ${inside}.`;
}

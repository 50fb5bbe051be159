/** All that the CLI prints goes through here. */
import { CorralError } from "../contract/errors.ts";
import type { Refusal } from "../sdk/index.ts";

/** Whoever read our output has gone, as `head` does. */
export class OutputClosed extends Error {}

// Each write's callback gets the error too, and deals with it.
process.stdout.on("error", () => {});
process.stderr.on("error", () => {});

const CLOSED_CODES = ["EPIPE", "EIO", "ECONNRESET", "ERR_STREAM_DESTROYED"];
let abandoned = false;
let stderrAtLineStart = true;

/** Resolves once the system has taken the data, which is what slows a command down to its reader's pace. */
export function write(name: "stdout" | "stderr", data: string | Uint8Array): Promise<void> {
  if (name === "stderr" && data.length > 0) stderrAtLineStart = [0x0a, "\n"].includes(data.at(-1) ?? "");
  return new Promise((resolve, reject) => {
    process[name].write(data, (error?: NodeJS.ErrnoException | null) => {
      if (!error) resolve();
      else if (CLOSED_CODES.includes(error.code ?? "")) reject(new OutputClosed());
      else reject(new CorralError("file_error", `Cannot write to ${name}: ${error.message}`, { cause: error }));
    });
  });
}

/** After this the CLI exits without waiting for a reader that may never read again. */
export function abandonOutput(): void {
  abandoned = true;
}

export async function flush(): Promise<void> {
  if (!abandoned) await Promise.allSettled([write("stdout", ""), write("stderr", "")]);
}

/** Control characters, and the marks that reorder text or break lines. */
const UNSAFE = /[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
const escapeCharacter = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Text from a guest or a user, made unable to drive the terminal or to fake a line. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (character) => (character === "\n" ? "\\n" : escapeCharacter(character)));
}

/** A line of Corral's own on stderr. Further lines are indented, so that none can pass for a new note. */
export function note(text: string): void {
  const lines = text.split("\n").map(printable).join("\n  ");
  write("stderr", `${stderrAtLineStart ? "" : "\n"}corral: ${lines}\n`).catch(() => {});
}

export const print = (line: string): Promise<void> => write("stdout", `${line}\n`);

export function printJson(value: unknown): Promise<void> {
  // JSON leaves some control characters as they are. Its own newlines are never inside a string.
  const text = JSON.stringify(value, null, 2);
  return print(text.replace(UNSAFE, (character) => (character === "\n" ? character : escapeCharacter(character))));
}

export function printTable(rows: string[][]): Promise<void> {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "));
  return print(lines.map((line) => line.trimEnd()).join("\n"));
}

export const endpointOf = ({ host, port }: Refusal): string => (port === null ? host : `${host}:${port}`);

export const cents = (amount: number): string => `${amount} ${amount === 1 ? "cent" : "cents"}`;

/** `2026-12-25T07:08:25.123Z` as `2026-12-25 07:08:25Z`. */
export const shortTime = (iso: string): string => iso.replace("T", " ").replace(/\.\d+/, "");

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;

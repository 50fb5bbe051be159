import type { Refusal } from "./network.ts";

const SHOWN_REFUSALS = 10;

/** The first few different refusals among entries of the audit. */
export function distinctRefusals(entries: Refusal[]): Refusal[] {
  const refusals = entries.map(({ host, port, rule, message }) => ({ host, port, rule, message }));
  return [...new Map(refusals.map((refusal) => [JSON.stringify(refusal), refusal])).values()].slice(0, SHOWN_REFUSALS);
}

import { randomInt } from "node:crypto";

function wholeNumber(name: string, usual: number) {
  const value = Number(process.env[name] || usual);
  if (!Number.isSafeInteger(value) || value < 1) throw new Error(`${name} must be a whole number, 1 or more.`);
  return value;
}

/** A seed repeats the lifecycles and the faults, but not how they fall against each other in time. */
export const SEED = wholeNumber("SOAK_SEED", randomInt(1, 2 ** 31));
export const LIFECYCLES = wholeNumber("SOAK_LIFECYCLES", 5000);
export const CLIENTS = wholeNumber("SOAK_CLIENTS", 6);

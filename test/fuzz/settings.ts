import { randomInt } from "node:crypto";

// test/support/cases.ts reads these two from the environment.
process.env.FUZZ_SEED ||= String(randomInt(1, 2 ** 31));
process.env.FUZZ_FACTOR ||= "25";

export const SEED = Number(process.env.FUZZ_SEED);
/** How many times its usual cases each property gets. */
export const FACTOR = Number(process.env.FUZZ_FACTOR);
/** For each of libFuzzer's targets. */
export const SECONDS = Math.ceil(FACTOR);

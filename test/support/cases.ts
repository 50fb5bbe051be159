/** What the property tests of parsers share. The group `fuzz` runs the same tests on many more cases. */
import fc from "fast-check";

/** The same few cases every time, unless this is a fuzzing run. */
export function cases(seed: number, numRuns: number) {
  const { FUZZ_SEED, FUZZ_FACTOR } = process.env;
  return { seed: Number(FUZZ_SEED || seed), numRuns: Math.ceil(numRuns * Number(FUZZ_FACTOR || 1)) };
}

/** Lengths, counts and offsets go wrong at their ends. */
const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 1, 0x7f, 0x80, 0xff));

/** `bytes` with a few changed, and perhaps cut short. */
export const damaged = (bytes: Uint8Array) =>
  fc
    .tuple(
      fc.array(fc.tuple(fc.nat(bytes.length - 1), byte), { maxLength: 4 }),
      fc.option(fc.nat(bytes.length), { freq: 2 }),
    )
    .map(([changes, end]) =>
      Buffer.from(Object.assign([...bytes], Object.fromEntries(changes))).subarray(0, end ?? undefined),
    );

/** `messages` with some left out, repeated or out of order, and some damaged. */
export const garbled = (messages: Uint8Array[]) => {
  const any = fc.constantFrom(...messages);
  const inPlaceOf = (message) =>
    fc.oneof(
      { weight: 2 * messages.length, arbitrary: fc.constant([message]) },
      { weight: 2, arbitrary: damaged(message).map((bytes) => [bytes]) },
      { weight: 1, arbitrary: fc.array(any, { maxLength: 2 }) },
    );
  return fc.tuple(...messages.map(inPlaceOf)).map((lists) => lists.flat().map((bytes) => Buffer.from(bytes)));
};

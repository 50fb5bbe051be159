export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;
export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
/** A twelfth of a year, as clouds count a month. */
export const MONTH_HOURS = 730;

/** Money is counted in whole millionths of a dollar ("micros"), so cents have at most four decimals. */
export const MICROS_PER_CENT = 10_000;

export const toCents = (micros: number): number => micros / MICROS_PER_CENT;
export const toMicros = (cents: number): number => Math.round(cents * MICROS_PER_CENT);

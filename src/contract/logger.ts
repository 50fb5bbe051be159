/** The part of pino's logger that the server's parts use. */
export type Logger = Record<"debug" | "info" | "warn" | "error", (fields: object, message: string) => void>;

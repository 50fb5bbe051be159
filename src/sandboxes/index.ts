export type { Provider } from "../providers/provider.ts";
export * from "./connections.ts";
export * from "./git-source.ts";
export * from "./habits.ts";
export * from "./inline-files.ts";
export * from "./records.ts";
export * from "./snapshots.ts";
export * from "./spec.ts";
export * from "./turns.ts";

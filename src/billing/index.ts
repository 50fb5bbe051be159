export type { Db, Store } from "../store/store.ts";
export * from "./history.ts";
export * from "./keys.ts";
export { monthOf, totalsOf } from "./ledger.ts";
export * from "./tabs.ts";

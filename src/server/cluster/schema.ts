/** For the command line, which may not reach the store itself. */
export { migrateStore } from "../../store/postgres.ts";

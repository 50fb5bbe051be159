/** The suites that exercise the store's SQL, once more. Their own groups run them on SQLite. */
import { describe } from "vitest";
import { usePostgres } from "../support/stores.ts";

await usePostgres();

describe("budgets", () => import("../unit/budgets.test.ts"));
describe("lifecycle", () => import("../unit/lifecycle.test.ts"));
describe("payments", () => import("../unit/payments.test.ts"));
describe("the audit", () => import("../unit/gate-storage.test.ts"));
describe("events and retention", () => import("../operations/records.test.ts"));
describe("past runs", () => import("../estimate/history.test.ts"));
describe("history and sign-ins", () => import("../unit/dashboard.test.ts"));

/** The E2B adapter buys from a second Corral, through its E2B edge: real sandboxes, and no stand-in. */
import "../support/offline.ts";
import { beforeAll, describe, expect, test } from "vitest";
import { DEFAULT_SHAPE } from "../../src/contract/limits.ts";
import { Api } from "../support/api.ts";
import { until, useServer } from "../support/server.ts";
import { QUICK_TIMERS } from "./adapter-suite.ts";
import { describeContract } from "./contract.ts";

const seller = useServer();
const buyer = useServer({ env: { ...QUICK_TIMERS, CORRAL_HOSTED_SWEEP_MS: "5000", CORRAL_PRICES_SLICE_MS: "12000" } });

beforeAll(() => {
  const size = { vcpus: `${DEFAULT_SHAPE.vcpus}`, memory_mib: `${DEFAULT_SHAPE.memoryMib}` };
  const settings = { url: seller.url, lock_ports: "false", ...size };
  return new Api(buyer, "ownerKey").ok("PUT", "/services/e2b", { token: seller.key, settings });
});

describe("the contract", () => describeContract(buyer, "e2b"));

test("the seller was paid, and has nothing left", async () => {
  const api = new Api(seller);
  await until(async () => (await api.account()).held_cents === 0, "the seller to hold nothing", 10_000);
  expect((await api.account()).spent_cents).toBeGreaterThan(0);
  expect((await api.ok("GET", "/snapshots")).snapshots).toEqual([]);
});

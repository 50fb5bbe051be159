/** Not one of the groups of scripts/test: scripts/test-live runs it, with a real account's token. */
import { beforeAll } from "vitest";
import { describeContract } from "../hosted/contract.ts";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";

const { LIVE_SERVICE: service, LIVE_TOKEN: token, LIVE_SETTINGS = "" } = process.env;
const settings = Object.fromEntries(
  [...LIVE_SETTINGS.matchAll(/^([^=\n]+)=(.*)$/gm)].map(([, name, value]) => [name, value]),
);
const server = useServer();

beforeAll(async () => void (await new Api(server, "ownerKey").ok("PUT", `/services/${service}`, { token, settings })));
describeContract(server, service);

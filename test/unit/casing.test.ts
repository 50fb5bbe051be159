import { expect, test } from "vitest";
import { jsonOfSandbox } from "../../src/cli/commands/sandboxes.ts";
import { Corral, Sandbox } from "../../src/sdk/index.ts";

const routing = { why: "It is the cheapest.", passed_over: [{ service: "local", because: "It is full." }] };
const described = { sandbox_id: "s1", volumes: [{ name: "notes", path: "/mnt/notes", read_only: true }] };
const answering = (reply: object) => new Corral({ url: "http://127.0.0.1:1", fetch: async () => Response.json(reply) });

test("fields below the top level have the SDK's names there, and the API's again in the CLI's JSON", async () => {
  const quote = await answering({ ok: true, routing }).quote({ service: "auto", action: "create_session" });
  expect(quote.routing).toEqual({ why: routing.why, passedOver: routing.passed_over });
  const info = await (await Sandbox.connect("s1", { client: answering(described) })).info();
  expect(info.volumes).toMatchObject([{ readOnly: true }]);
  expect(jsonOfSandbox({ ...info, routing: quote.routing })).toEqual({ ...described, routing });
});

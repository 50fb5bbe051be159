import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { useServer } from "../support/server.ts";
import { act } from "./task.ts";

const server = useServer({ env: { CORRAL_POOL_SIZE: "0" } });
const owner = new Api(server, "ownerKey");
const change = (agent, policy) => owner.ok("PATCH", `/keys/${agent.name}`, policy);

test("a resume or start that is refused for money loads nothing", async () => {
  const agent = await owner.withNewKey();
  const [saved, stopped] = [await agent.sandbox(), await agent.sandbox()];
  await act(saved, "pause", { to_disk: true });
  await act(stopped, "stop");
  await change(agent, { monthly_limit_cents: 0 });
  for (const box of [saved, stopped]) {
    expect(await agent.call("POST", `${box.path}/resume`)).toMatchObject({ error: "sandbox_paused" });
  }
  expect([await saved.info(), await stopped.info()]).toMatchObject([{ memory: "on_disk" }, { memory: "none" }]);
});

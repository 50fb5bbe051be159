/** Orders of events that are hard to bring about over the wire, with an adapter that is only a state. */
import { expect, onTestFinished, test, vi } from "vitest";
import { HostedCommands } from "../../src/providers/hosted/guest/commands.ts";
import { HostedProvider } from "../../src/providers/hosted/provider.ts";
import { RemoteError } from "../../src/providers/hosted/vendor.ts";
import { runloop } from "../../src/providers/hosted/vendors/runloop.ts";

const ID = "s1";
const inAnHour = () => Date.now() + 3_600_000;
const log = { warn() {}, error() {} };

async function running() {
  const machine = { state: "running" };
  const become = (state: string) => vi.fn(async () => void Object.assign(machine, { state }));
  const adapter = {
    ...{ create: async () => "m1", ready: async () => {}, status: async () => machine.state, setNetwork: vi.fn() },
    ...{ stop: become("stopped"), resume: become("running"), terminate: become("gone"), forget: vi.fn() },
    async *list() {
      yield { remoteId: "m1", name: `corral-a-${ID}` };
    },
  };
  const connect = async ({ token }) => (token === "stranger" ? { status: async () => "gone" } : adapter);
  const book = { open: async () => [], save: async () => {} };
  const provider = await HostedProvider.open({
    vendor: { ...runloop, connect },
    prefix: "corral-a",
    book,
    sweepMs: 1,
    log,
  });
  provider.hosting.connect({ token: "first" });
  onTestFinished(() => provider.hosting.connect(undefined));
  await provider.create({ id: ID, template: "base", leaseMs: 3_600_000, hosted: { network: "public", hourMicros: 1 } });
  const unanswered = (state: string) => () => become(state)().then(() => Promise.reject(new Error("no reply")));
  return { provider, adapter, machine, unanswered, stop: () => provider.pause(ID, "stopped", true) };
}

test("a resume that worked unanswered is undone by the next stop", async () => {
  const { provider, adapter, machine, unanswered, stop } = await running();
  await stop();
  adapter.resume.mockImplementationOnce(unanswered("running"));
  await provider.lease(ID, inAnHour());
  await stop();
  expect(machine.state).toBe("stopped");
});

test("a stop that worked unanswered is undone by the next resume", async () => {
  const { provider, adapter, machine, unanswered, stop } = await running();
  adapter.stop.mockImplementationOnce(unanswered("stopped"));
  await stop();
  await provider.lease(ID, inAnHour());
  expect(machine.state).toBe("running");
});

test("one that has woken at the provider is put back to rest", async () => {
  const { machine, stop } = await running();
  await stop();
  machine.state = "running";
  await expect.poll(() => machine.state, { timeout: 10_000 }).toBe("stopped");
});

test("the adapter is told to forget one that has vanished, though nothing terminates it", async () => {
  const { adapter, machine, stop } = await running();
  await stop();
  machine.state = "gone";
  await expect.poll(() => adapter.forget.mock.calls, { timeout: 10_000 }).toEqual([["m1"]]);
  expect(adapter.terminate).not.toHaveBeenCalled();
});

test("it is stranded for as long as the provider fails to resume it", async () => {
  const { provider, adapter, stop } = await running();
  await stop();
  adapter.resume.mockRejectedValueOnce(new RemoteError("busy", "full"));
  await provider.lease(ID, inAnHour());
  expect(provider.hosting.isStranded(ID)).toBe(true);
  await provider.lease(ID, inAnHour());
  expect(provider.hosting.isStranded(ID)).toBe(false);
});

test("a change of network outlasts a passing failure, and a refusal ends the sandbox", async () => {
  const { provider, adapter, machine } = await running();
  adapter.setNetwork.mockRejectedValueOnce(new RemoteError("busy", "slow down"));
  await provider.setEgress(ID, { network: "none" });
  expect([machine.state, adapter.setNetwork.mock.calls.length]).toEqual(["running", 2]);
  adapter.setNetwork.mockRejectedValue(new RemoteError("unauthorized", "no"));
  await provider.setEgress(ID, { network: "public" });
  expect(machine.state).toBe("gone");
});

test("another account's token is refused while a sandbox is open", async () => {
  const { provider } = await running();
  await provider.hosting.check({ token: "rotated" });
  await expect(provider.hosting.check({ token: "stranger" })).rejects.toThrow(/cannot see the sandboxes/);
  await provider.destroy(ID);
  await provider.hosting.check({ token: "stranger" });
});

test("a guest that says at once that there is no news is not asked in a tight loop", async () => {
  const leaving = new AbortController();
  let polls = 0;
  async function use() {
    if (++polls === 50) leaving.abort();
    return "corral-reply 1 - - 0 = 0 =";
  }
  setTimeout(() => leaving.abort(), 100);
  const output = new HostedCommands({ title: "", use }).output("a", { stdout: 0, stderr: 0 }, leaving.signal);
  await expect(output.next()).rejects.toMatchObject({ code: "aborted" });
  expect(polls).toBe(1);
});

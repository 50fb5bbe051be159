import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { pidsIn } from "../support/machine.ts";
import { until, useServer } from "../support/server.ts";

const server = useServer();
const api = new Api(server);

const POLICIES = { 0: "ordinary", 3: "batch" };

function describeProcess(pid: number) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8")
    .replace(/^.*\) /, "")
    .split(" ");
  return { pid, parent: Number(fields[1]), policy: POLICIES[fields[38]] };
}

test("gVisor's helpers that map memory are batch tasks, and those that run the guest are not", async () => {
  const box = await api.sandbox();
  // Threads that run at once need more runners, which are born as batch tasks.
  await box.sh("node -e 0 & node -e 0; wait");
  const policies = () => {
    const all = pidsIn(server.home, box.id).map(describeProcess);
    const parentOf = (child) => all.find(({ pid }) => pid === child?.parent);
    const runners = all.filter((each) => parentOf(parentOf(each)));
    return new Set(
      runners.map((runner) => [parentOf(parentOf(runner)), parentOf(runner), runner].map((each) => each.policy).join()),
    );
  };
  await until(async () => {
    // The keeper looks only while gVisor runs.
    await box.sh("true");
    return [...policies()].join() === "ordinary,batch,ordinary";
  }, "the keeper to have seen them all");
});

test("gVisor's monitor thread may oversleep, and its first may not", async () => {
  const box = await api.sandbox();
  const isKernel = (pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").startsWith("runsc-sandbox");
  // In the order of their birth, which Node would sort away.
  const threads = execFileSync("ls", ["-U", `/proc/${pidsIn(server.home, box.id).find(isKernel)}/task`], {
    encoding: "utf8",
  }).split("\n");
  const [first, monitor] = threads;
  const slackNs = (thread) => Number(readFileSync(`/proc/${thread}/timerslack_ns`, "utf8"));
  await expect.poll(() => slackNs(monitor)).toBe(1_000_000);
  expect(slackNs(first)).toBeLessThan(1_000_000);
});

// Tests candidate solutions side by side, each in a sandbox of its own, where even an endless loop does no harm.
//   node examples/best-of-three.mjs
import { Sandbox } from "corral";

const candidates = {
  wrong: "def square(n): return n + n",
  endless: "def square(n):\n  while True: pass",
  right: "def square(n): return n * n",
};

async function judge([name, code]) {
  const sandbox = await Sandbox.create({ maxCostCents: 1, vcpus: 1, memoryMib: 256, files: { "answer.py": code } });
  try {
    const test = ["python3", "-c", "from answer import square; assert square(7) == 49"];
    const { exitCode, timedOut } = await sandbox.exec(test, { timeoutMs: 5000 });
    if (timedOut) return `${name}: timed out`;
    return `${name}: ${exitCode === 0 ? "passed" : "failed"}`;
  } finally {
    await sandbox.close();
  }
}

console.log((await Promise.all(Object.entries(candidates).map(judge))).join("\n"));

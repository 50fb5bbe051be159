/** Python with the packages of test/requirements.txt. */
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const PYTHON = fileURLToPath(new URL("../../.test-venv/bin/python", import.meta.url));

/** Returns what it printed. A failure's message has its stderr. */
export async function python(args: string[], { env = {}, cwd = undefined, timeoutMs = 110_000 } = {}) {
  if (!existsSync(PYTHON)) throw new Error("The tests' Python is missing. Run scripts/lib/make-test-venv.");
  const options = { env: { ...process.env, ...env }, cwd, timeout: timeoutMs };
  return promisify(execFile)(PYTHON, args, options);
}

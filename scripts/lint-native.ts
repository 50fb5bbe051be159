/** Compiles the C programs as set-up does, but with warnings as errors. */
import { spawnSync } from "node:child_process";
import { compilerArguments, NATIVE_PROGRAMS } from "../src/server/setup/native.ts";

for (const program of NATIVE_PROGRAMS) {
  const args = ["-Werror", ...compilerArguments(program, "/dev/null")];
  const { status, error } = spawnSync("cc", args, { stdio: "inherit", timeout: 300_000 });
  if (error) console.error(`Could not run cc: ${error.message}. Install gcc and libc6-dev.`);
  if (status !== 0) process.exitCode = 1;
}

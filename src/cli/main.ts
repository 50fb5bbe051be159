import { CommanderError } from "commander";
import { CorralError, messageOf } from "../contract/errors.ts";
import { flush, note, OutputClosed, printJson } from "./output.ts";
import { buildProgram, type Invocation } from "./program.ts";
import { EXIT_FAILURE, exitCodeFor } from "./signals.ts";

async function explain(error: unknown, json: boolean): Promise<number> {
  // Commander has already printed the help, the version or the mistake.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT_FAILURE;
  if (error instanceof OutputClosed) return exitCodeFor("SIGPIPE");
  const known = error instanceof CorralError ? error : new CorralError("internal", messageOf(error));
  note(`${known.message} [${known.code}]`);
  if (known !== error && error instanceof Error) process.stderr.write(`${error.stack}\n`);
  if (json) await printJson(known.toBody()).catch(() => {});
  return EXIT_FAILURE;
}

const invocation: Invocation = { exitCode: 0, wantsJson: () => false };
try {
  await buildProgram(invocation, process.argv[2]).parseAsync();
} catch (error) {
  invocation.exitCode = await explain(error, invocation.wantsJson());
}
await flush();
// A stdin that is still open would otherwise keep the process alive.
process.exit(invocation.exitCode);

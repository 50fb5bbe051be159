import { CorralError } from "../../contract/errors.ts";

/** For a tool with several actions, whose schema cannot say which of them needs which argument. */
export function needed<Args extends { action: string }, Name extends keyof Args & string>(args: Args, name: Name) {
  const value = args[name];
  if (value !== undefined) return value;
  throw new CorralError("invalid_request", `The action ${args.action} needs ${name}.`);
}

import type { Command } from "commander";

/** Returns a function that defines a command, with the flags that it shares with others. */
export const adderFor =
  (program: Command) =>
  (usage: string, description: string, ...flags: ((command: Command) => Command)[]): Command =>
    flags.reduce((command, flag) => flag(command), program.command(usage).description(description));

/** `corral estimate` and its flags. */
import { type Command, InvalidArgumentError } from "commander";
import { commaList, duration, jsonFlag, wholeNumber } from "../flags.ts";

function decimal(text: string): number {
  if (/^(\d+|\d*\.\d+)$/.test(text.trim())) return Number(text);
  throw new InvalidArgumentError("Give a number such as 2500 or 0.5, with no unit or comma.");
}

function share(text: string): number {
  const value = text.trim().endsWith("%") ? decimal(text.trim().slice(0, -1)) / 100 : decimal(text);
  if (value <= 1) return value;
  throw new InvalidArgumentError("Give a share from 0 to 1, such as 0.1 or 10%.");
}

/** A bare 90 is more likely meant as minutes than as seconds. */
function minutes(text: string): number {
  if (/[a-z]$/.test(text)) return duration(text) / 60_000;
  throw new InvalidArgumentError("Give a time with its unit, such as 45m or 2h.");
}

export function addEstimateCommand(program: Command): void {
  jsonFlag(program.command("estimate").description("rank providers by what a month's work would cost"))
    .option("--vcpus, --vcpu <n>", "of one sandbox (default: 2)", decimal)
    .option("--memory-gib <n>", "of one sandbox (default: 4)", decimal)
    .option("--disk-gib <n>", "of one sandbox (default: none)", decimal)
    .option("--gpu <name[:count]>", "such as H100 or A100-80GB:4")
    .option("--hours <n>", "a month, of all sandboxes together", decimal)
    .option("--runs-per-day <n>", "with --minutes-per-run, in place of --hours", decimal)
    .option("--minutes-per-run <n>", "how long a run lasts", decimal)
    .option("--cpu-busy <0..1>", "the share of its CPU that it uses (default: 1)", share)
    .option("--concurrency <n>", "the most at once (default: the fewest that will do)", wholeNumber)
    .option("--longest-session <time>", "such as 2h; it can decide the plan", minutes)
    .option("--provider <ids>", "only these; repeatable", commaList)
    .option("--from-history", "price what really ran here, in place of a workload")
    .option("--month <yyyy-mm>", "of the history (default: the last 30 days)")
    .option("--key <name>", "only this key's history; for the owner")
    .option("--explain", "add each provider's notes")
    .action(async (flags) => (await import("../commands/estimate.ts")).estimate(flags));
}

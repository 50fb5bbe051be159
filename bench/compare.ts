import { type Report, type Summary, summarise, timeMs } from "./report.ts";

export type Trial = () => Promise<number>;

/** A timing counts only if the command really ran. */
export function timed(work: () => Promise<string>): Trial {
  return () =>
    timeMs(async () => {
      const output = await work();
      if (output !== "42\n") throw new Error(`Expected 42, and got ${JSON.stringify(output)}`);
    });
}

/** The contenders take turns, so that a change in the machine's mood touches them all alike. */
export async function compare<Name extends string>(
  report: Report,
  trials: Record<Name, Trial>,
  rest: () => Promise<unknown>,
  rounds = 41,
) {
  const contenders = Object.entries<Trial>(trials).map(([name, trial]) => ({ name, trial, samples: [] as number[] }));
  const warmUpRounds = Math.floor(rounds / 10);
  for (let round = -warmUpRounds; round < rounds; round++) {
    for (const { trial, samples } of contenders) {
      await rest();
      const tookMs = await trial();
      if (round >= 0) samples.push(tookMs);
    }
  }
  const summaries = contenders.map(({ name, samples }) => [name, summarise(samples)] as const);
  for (const [name, summary] of summaries) report.timing(name, summary);
  const byName = Object.fromEntries(summaries) as Record<Name, Summary>;
  return (ours: Name, theirs: Name, target: number, targetOfP95?: number) => {
    const { medianMs } = byName[theirs];
    report.atMost(`${ours} / ${theirs}`, byName[ours].medianMs / medianMs, target);
    if (targetOfP95) report.atMost(`p95 of ${ours} / ${theirs}`, byName[ours].p95Ms / medianMs, targetOfP95);
  };
}

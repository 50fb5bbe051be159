import { afterEach, expect, test, vi } from "vitest";
import { onEveryBeat } from "../../src/contract/beat.ts";

afterEach(() => vi.useRealTimers());

test("work that began at different times is done together, once a beat, until it is stopped", () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  const times = { often: [], seldom: [] };
  vi.advanceTimersByTime(70);
  const stop = onEveryBeat(250, () => times.often.push(performance.now()));
  vi.advanceTimersByTime(60);
  onEveryBeat(500, () => times.seldom.push(performance.now()));
  vi.advanceTimersByTime(900);
  stop();
  vi.advanceTimersByTime(500);
  const apart = (list) => list.slice(1).map((time, index) => time - list[index]);
  expect([apart(times.often), apart(times.seldom)]).toEqual([
    [250, 250, 250],
    [500, 500],
  ]);
  expect(times.seldom.slice(0, 2)).toEqual([times.often[1], times.often[3]]);
});

import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";

const page = readFileSync(new URL("../../docs/guarantees.md", import.meta.url), "utf8");
const rows = page.split("\n").filter((line) => line.startsWith("| ") && !/(Test|---) \|$/.test(line));

/** Each name in quotes belongs to the file that was named last before it. */
function citationsIn(row: string) {
  const [, ...parts] = row.split(/`([\w/.-]+\.ts)`/);
  return parts.flatMap((file, index) =>
    index % 2 === 0 ? { file, names: parts[index + 1].match(/"[^"]+"/g) ?? [] } : [],
  );
}

function faultsOf(row: string): string[] {
  const citations = citationsIn(row);
  if (citations.length === 0 && !row.includes("**No test**")) return [`no test is named in ${row}`];
  return citations.flatMap(({ file, names }) => {
    const path = new URL(`../${file}`, import.meta.url);
    if (!existsSync(path)) return `there is no ${file}`;
    if (names.length === 0) return `no test of ${file} is named`;
    const source = readFileSync(path, "utf8");
    const isThere = (name) => ["test(", "test.concurrent(", "async "].some((start) => source.includes(start + name));
    return names.filter((name) => !isThere(name)).map((name) => `${file} has no test ${name}`);
  });
}

test("every test that docs/guarantees.md names exists", () => {
  expect(rows.length).toBeGreaterThan(40);
  expect(rows.flatMap(faultsOf)).toEqual([]);
});

test("a missing file, a missing test and a row with neither are noticed", () => {
  expect(faultsOf('| a | `unit/gone.test.ts` "b"; `unit/store.test.ts` "c" |')).toEqual([
    "there is no unit/gone.test.ts",
    'unit/store.test.ts has no test "c"',
  ]);
  expect(faultsOf("| a | b |")).toHaveLength(1);
});

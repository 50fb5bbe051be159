import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { moveBetween, moveIntoHome } from "../../src/worker/backup/paths.ts";

test("a restore leaves no record pointing into the original, however its home was spelt", () => {
  const dir = mkdtempSync(join(tmpdir(), "corral-paths-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  mkdirSync(join(dir, "volumes/vol_1/files"), { recursive: true });
  const move = moveIntoHome(moveBetween([["/old", "/new"]]), dir, "/new");
  const paths = ["/old/volumes/vol_1/files", "/data/volumes/corral/volumes/vol_1/files", "/opt/layers/runsc"];
  expect(paths.map(move)).toEqual(["/new/volumes/vol_1/files", "/new/volumes/vol_1/files", "/opt/layers/runsc"]);
});

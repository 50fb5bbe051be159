import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../src/worker/pool.ts";
import { removeTree } from "../../src/worker/space/drafts.ts";
import { emptyTrash, trashOf } from "../../src/worker/state/trash.ts";

test("a tree in the trash that is deeper than a path may be long does not stop a server's start", async () => {
  const home = mkdtempSync(join(tmpdir(), "corral-trash-"));
  onTestFinished(async () => void (await removeTree(home)));
  await emptyTrash(home);
  execFileSync("mkdir", ["-p", `${"d".repeat(200)}/`.repeat(25)], { cwd: trashOf(home) });
  await emptyTrash(home);
  expect(readdirSync(trashOf(home))).toEqual([]);
});

test("the pool boots nothing until it is started, however long recovery takes", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const make = vi.fn(async () => undefined);
  const pool = new Pool({ usual: {}, size: 1, maxSize: 1, memoryBytes: 1, rememberMs: 1000, make });
  await vi.advanceTimersByTimeAsync(60_000);
  expect(make).not.toHaveBeenCalled();
  pool.start();
  await vi.advanceTimersByTimeAsync(1);
  expect(make).toHaveBeenCalledOnce();
  await pool.stop();
});

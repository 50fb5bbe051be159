import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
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

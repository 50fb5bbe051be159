import { join } from "node:path";
import { expect, test } from "vitest";
import { placementBook } from "../../src/sandboxes/index.ts";
import { Store } from "../../src/store/store.ts";
import { requireSameName } from "../../src/worker/node/name.ts";
import { useFolder } from "../support/decoys.ts";

const folder = useFolder();

test("a replica that has lost its turn cannot record a move over another's, in whole or in part", async () => {
  const store = await Store.open(join(folder, "corral.db"));
  const book = placementBook(store.db);
  for (const id of ["s1", "vol_1"]) await book.add(id, "old");
  const read = [await book.find("vol_1"), await book.find("s1")];

  expect(await book.swap([read[1]], { node: "first" })).toBe(true);
  expect(await book.swap(read, { node: "second" })).toBe(false);
  expect((await book.placed()).map(({ node }) => node).sort()).toEqual(["first", "old"]);
  await store.close();
});

test("a worker's home keeps its node's name", () => {
  for (const name of ["one", "one"]) requireSameName(folder, name);
  expect(() => requireSameName(folder, "two")).toThrow(/belongs to the node one/);
});

/** What every isolation does alike. Its files use the lab's fixed ports, so they run offline and one at a time. */
import { chmodSync } from "node:fs";
import { afterAll, beforeAll, describe, test } from "vitest";
import { useLab } from "../gate/lab.ts";
import { Api, type Box } from "../support/api.ts";
import type { ServerOptions, TestServer } from "../support/server.ts";
import { commands, files } from "./inside.ts";
import { lifecycle } from "./lifecycle.ts";
import { limits, MAX_PROCESSES, SHAPE } from "./limits.ts";
import { network, secrets } from "./outside.ts";

export interface Tier {
  isolation: "gvisor" | "container" | "vm";
  /** In the place of `useServer`. */
  serve?(options: ServerOptions): TestServer;
  env?: Record<string, string>;
  memoryMib?: number;
  /** Why, by the case's name. */
  skips?: Record<string, string>;
  /** Multiplies every time limit. */
  slowness?: number;
}

/** A boot can be slow, so the cases share one sandbox, and leave it as they found it. */
export interface Scene {
  lab: ReturnType<typeof useLab>;
  /** Under a key that allows any isolation. */
  api: Api;
  box: Box;
  /** Makes another like `box`. */
  params: typeof SHAPE & Pick<Tier, "isolation">;
  patienceMs: number;
}

export type Cases = Record<string, (scene: Scene) => Promise<void>>;

const TOPICS: Record<string, Cases> = { commands, files, limits, network, secrets, lifecycle };

/** Returns the scene, for the tier's own tests. */
export function behavesAlike({
  isolation,
  serve,
  env,
  memoryMib = SHAPE.memory_mib,
  skips = {},
  slowness = 1,
}: Tier): Scene {
  const names = Object.values(TOPICS).flatMap(Object.keys);
  const unknown = Object.keys(skips).find((name) => !names.includes(name));
  if (unknown) throw new Error(`There is no case "${unknown}" to skip.`);

  const lab = useLab({ CORRAL_LIMITS_MAX_PROCESSES: String(MAX_PROCESSES), ...env }, serve);
  // The server may be another user's, and must read the lab's authority.
  chmodSync(lab.folder, 0o755);
  const scene = { lab, params: { isolation, ...SHAPE, memory_mib: memoryMib }, patienceMs: 60_000 * slowness } as Scene;
  beforeAll(async () => {
    await lab.owner.ok("PUT", "/secrets/TOKEN", { value: "sk-the-real-value", hosts: ["api.lab.test"] });
    const { data } = await lab.owner.ok("POST", "/keys", { name: "tiers", isolation: "container", secrets: ["TOKEN"] });
    scene.api = new Api(lab.server, data.key);
    scene.box = await scene.api.create({ ...scene.params, secrets: ["TOKEN"], env: { GIVEN: "at create" } });
  }, 3 * scene.patienceMs);
  afterAll(async () => void (await scene.box?.close()), scene.patienceMs);

  describe.each(Object.keys(TOPICS))(`${isolation}: %s`, (topic) => {
    for (const [name, run] of Object.entries(TOPICS[topic])) {
      if (skips[name]) test.skip(`${name} (skipped: ${skips[name]})`);
      else test(name, () => run(scene), 3 * scene.patienceMs);
    }
  });
  return scene;
}

import { linkSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { CLUSTER_DIR, NODES } from "./machines.ts";

const SHOWN_LINES = 60;

/** What a namespace's containers have said. The kubelet deletes a log with its pod, so each is given a second name. */
export class PodLogs {
  readonly #namespace: string;
  readonly #dir: string;
  readonly #timer = setInterval(() => this.#collect(), 1000).unref();

  constructor(namespace: string) {
    this.#namespace = namespace;
    this.#dir = join(CLUSTER_DIR, "logs", namespace);
    mkdirSync(this.#dir);
  }

  /** In order of time. */
  lines(): string[] {
    this.#collect();
    const linesOf = (name: string) =>
      readFileSync(join(this.#dir, name), "utf8")
        .replaceAll(/ std\w+ [FP]/g, ` ${name.split("_")[0]}`)
        .split("\n");
    return readdirSync(this.#dir).flatMap(linesOf).filter(Boolean).sort();
  }

  tail(): string {
    const isRoutine = (line: string) => /"level":("debug"|20)|"msg":"(request|call)"/.test(line);
    const lines = this.lines().filter((line) => !isRoutine(line));
    return lines.slice(-SHOWN_LINES).join("\n");
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #collect(): void {
    for (const folder of NODES.map((node) => join(CLUSTER_DIR, node, "var-log/pods"))) {
      for (const path of quietly(() => readdirSync(folder, { recursive: true, encoding: "utf8" })) ?? []) {
        const [namespace, ...rest] = path.split(/[_/]/);
        if (namespace !== this.#namespace || !path.endsWith(".log")) continue;
        quietly(() => linkSync(join(folder, path), join(this.#dir, rest.join("_"))));
      }
    }
  }
}

function quietly<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    // It has that name already, or went away while we looked.
    return undefined;
  }
}

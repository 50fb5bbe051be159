/** Bare runtimes on Corral's image, at their quickest: a read-only root, no network and no limits. */
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import type { Assets } from "../src/server/setup/index.ts";

const run = promisify(execFile);

export class Baselines implements AsyncDisposable {
  readonly #assets: Assets;
  readonly #dir = mkdtempSync(join(tmpdir(), "corral-baselines-"));
  #runs = 0;
  #stopResident: (() => Promise<unknown>) | undefined;

  constructor(assets: Assets) {
    this.#assets = assets;
  }

  /** Returns a function that starts a new container, runs `argv` in it, and gives its output. */
  cold(runtime: "runsc" | "runc", argv: string[]): () => Promise<string> {
    const bundle = this.#bundle(argv);
    const [program, ...flags] = runtime === "runsc" ? this.#runsc : ["runc", `--root=${this.#dir}/runc`];
    return async () => {
      const name = `corral-bench-${process.pid}-${this.#runs++}`;
      return (await run(program, [...flags, "run", `--bundle=${bundle}`, name], { timeout: 60_000 })).stdout;
    };
  }

  /** Starts one gVisor container that stays, and returns a function that runs `argv` in it with `runsc exec`. */
  async resident(argv: string[]): Promise<() => Promise<string>> {
    const [program, ...flags] = this.#runsc;
    const name = `corral-bench-${process.pid}`;
    const bundle = this.#bundle(["bash", "-c", "echo up; read"]);
    const child = spawn(program, [...flags, "run", `--bundle=${bundle}`, name], { stdio: ["pipe", "pipe", "inherit"] });
    const exited = once(child, "exit");
    this.#stopResident = () => {
      child.stdin.end();
      return exited;
    };
    await once(child.stdout, "data", { signal: AbortSignal.timeout(60_000) });
    return async () => (await run(program, [...flags, "exec", name, ...argv], { timeout: 60_000 })).stdout;
  }

  /** Starts one whose `argv` repeats each line that it is given. A restore is over when it answers again. */
  async restorable(argv: string[]) {
    const [program, ...flags] = this.#runsc;
    const bundle = `--bundle=${this.#bundle(argv)}`;
    let [name, image] = ["", ""];
    const start = async (...command: string[]) => {
      name = `corral-bench-${process.pid}-${this.#runs++}`;
      const child = spawn(program, [...flags, ...command, bundle, name], { stdio: ["pipe", "pipe", "ignore"] });
      const [before, exited] = [this.#stopResident, once(child, "exit")];
      this.#stopResident = () => {
        child.stdin.end();
        return Promise.all([exited, before?.()]);
      };
      child.stdin.on("error", () => {}).write("42\n");
      const [line] = await once(createInterface(child.stdout), "line", { signal: AbortSignal.timeout(60_000) });
      return `${line}\n`;
    };
    await start("run");
    return {
      checkpoint: async () => {
        image = `--image-path=${mkdtempSync(join(this.#dir, "image-"))}`;
        await run(program, [...flags, "checkpoint", "--compression=none", image, name], { timeout: 60_000 });
      },
      restore: () => start("restore", image),
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#stopResident?.();
    // With no network, runsc keeps an empty namespace mounted in its state folder.
    await run("umount", [join(this.#dir, "runsc/null-netns")]).catch(() => {});
    rmSync(this.#dir, { recursive: true });
  }

  get #runsc(): [string, ...string[]] {
    return [this.#assets.runscPath, `--root=${this.#dir}/runsc`, "--network=none", "--ignore-cgroups"];
  }

  #bundle(args: string[]): string {
    const bundle = join(this.#dir, `bundle-${this.#runs++}`);
    const spec = {
      ociVersion: "1.0.2",
      root: { path: this.#assets.images.base, readonly: true },
      process: { args, cwd: "/", user: { uid: 1000, gid: 1000 }, env: ["PATH=/usr/bin", "LANG=C.UTF-8", "HOME=/"] },
      mounts: [
        { destination: "/proc", type: "proc", source: "proc" },
        { destination: "/dev", type: "tmpfs", source: "tmpfs" },
      ],
      linux: { namespaces: ["pid", "ipc", "uts", "mount", "network"].map((type) => ({ type })) },
    };
    mkdirSync(bundle);
    writeFileSync(join(bundle, "config.json"), JSON.stringify(spec));
    return bundle;
  }
}

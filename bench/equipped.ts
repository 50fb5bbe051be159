/** Bare `runsc` with what a sandbox has: a linked network namespace, control groups, and a disk under an overlay. */
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { promisify } from "node:util";
import { DEFAULT_SHAPE } from "../src/contract/limits.ts";
import { MIB } from "../src/contract/units.ts";
import type { Assets } from "../src/server/setup/index.ts";
import { Cgroup, groupFor } from "../src/worker/cgroup.ts";
import { childOf, findCgroupParent } from "../src/worker/cgroup-layout.ts";
import { formatCommand } from "../src/worker/disk.ts";

const run = promisify(execFile);

/** With the usual tools, at their quickest: the disk is a copy of one that is formatted, and there is no firewall. */
const SCRIPT = `image=$1 runsc=$2; shift 2
cp --sparse=always ../blank.img disk.img
mkdir disk root state sys
mount -o loop,noinit_itable disk.img disk
mkdir disk/upper disk/work disk/home; chown 1000:1000 disk/home
mount -t overlay overlay -o "lowerdir=$image,upperdir=disk/upper,workdir=disk/work" root
ip -batch - <<END
link add eth0 type veth peer name outside
address add 100.64.0.2/30 dev eth0
link set lo up
link set eth0 up
END
mount --rbind /proc/sys sys; mount -t tmpfs tmpfs /proc/sys; mkdir /proc/sys/vm /proc/sys/kernel
mount --bind sys/vm /proc/sys/vm; mount --bind sys/kernel /proc/sys/kernel
for file; do echo 0 >"$file"; done
exec "$runsc" --root=state --ignore-cgroups --network=sandbox --overlay2=none --file-access-mounts=exclusive run bare`;

export class Equipped implements AsyncDisposable {
  readonly #assets: Assets;
  readonly #dir = mkdtempSync("/var/tmp/corral-baselines-");
  readonly #endings: Promise<unknown>[] = [];

  private constructor(assets: Assets) {
    this.#assets = assets;
  }

  static async prepare(assets: Assets): Promise<Equipped> {
    const equipped = new Equipped(assets);
    const [[program = "", ...flags], blank] = [formatCommand(), join(equipped.#dir, "blank.img")];
    await run("truncate", [`--size=${DEFAULT_SHAPE.diskMib}M`, blank]);
    await run(program, [...flags, blank]);
    return equipped;
  }

  /** Resolves to the first line of output. Its end, which Corral's callers do not wait for either, comes later. */
  async firstLine(args: string[], input?: Readable): Promise<string> {
    const name = `${this.#endings.length}`;
    const dir = join(this.#dir, name);
    const { vcpus, memoryMib } = DEFAULT_SHAPE;
    const parent = childOf(findCgroupParent("/"), `corral-bench-${process.pid}`);
    const cgroup = new Cgroup(groupFor(parent, name, { vcpus }));
    cgroup.create({ vcpus, memoryBytes: memoryMib * MIB, pids: 4096 });
    mkdirSync(dir);
    writeFileSync(join(dir, "config.json"), JSON.stringify(specOf(dir, args)));
    const { images, runscPath } = this.#assets;
    const argv = ["--mount", "--net", "sh", "-ec", SCRIPT, "bare", images.base, runscPath, ...cgroup.joinFiles];
    const child = spawn("unshare", argv, { cwd: dir, stdio: ["pipe", "pipe", "inherit"], timeout: 600_000 });
    if (input) input.pipe(child.stdin);
    else child.stdin.end();
    this.#endings.push(once(child, "close").then(() => cgroup.remove()));
    for await (const line of createInterface(child.stdout)) return `${line}\n`;
    throw new Error("runsc printed nothing");
  }

  /** Resolves when all that have been started are gone. */
  async settle(): Promise<void> {
    await Promise.all(this.#endings);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.settle();
    rmSync(this.#dir, { recursive: true });
  }
}

function specOf(dir: string, args: string[]): object {
  const env = ["PATH=/usr/bin", "LANG=C.UTF-8", "HOME=/home/user"];
  return {
    ...{ ociVersion: "1.0.2", root: { path: join(dir, "root") } },
    process: { args, env, cwd: "/home/user", user: { uid: 1000, gid: 1000 } },
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      ...["/dev", "/tmp"].map((destination) => ({ destination, type: "tmpfs", source: "tmpfs" })),
      { destination: "/home/user", type: "bind", source: join(dir, "disk/home"), options: ["bind", "rw"] },
    ],
    // It stays in the network namespace that it is started in.
    linux: { namespaces: ["pid", "ipc", "uts", "mount"].map((type) => ({ type })) },
  };
}

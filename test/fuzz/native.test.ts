/** The C programs' parsers under libFuzzer, which is led by their coverage, with ASan and UBSan. */
import "../support/offline.ts";
import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MIB } from "../../src/contract/units.ts";
import { Fields, Op } from "../../src/worker/link/frames.ts";
import { temporaryFolder } from "../sdk/support.ts";
import { SECONDS, SEED } from "./settings.ts";

const FLAGS = ["-g", "-O1", "-D_GNU_SOURCE", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"];

const inInit = (...names) => names.map((name) => `guest/init/${name}.c`);
const about = () => new Fields().u64(1);
const spawn = (flags, ringBytes = 8 * MIB) =>
  about()
    .u32(flags)
    .u32(80)
    .u32(24)
    .u32(1)
    .u32(ringBytes)
    .string("user")
    .string("/")
    .string("ls")
    .strings(["ls"])
    .strings(["A=b"])
    .string("note")
    .toFrame(Op.spawn, 0b1101);
const REQUESTS = [
  about().u32(5000).u64(0).u64(MIB).u64(0).u64(MIB).toFrame(Op.attach, 2),
  about().u64(5).u32(true).string("input").toFrame(Op.stdin, 3),
  new Fields().u32(MIB).toFrame(Op.credit, 2),
  ...[Op.resize, Op.signal, Op.note, Op.processes, Op.census, Op.killLargest, Op.detach, Op.release].map((op) =>
    about().u32(9).u32(1).toFrame(op, 2),
  ),
  new Fields().u32(4).string("root").toFrame(Op.dial, 4),
  new Fields().u32(5).u32(80).strings(["127.0.0.1", "::1"]).toFrame(Op.connect, 5),
];
const CONVERSATIONS = [spawn(0), spawn(1), spawn(2), spawn(0, 0)].map((first) => Buffer.concat([first, ...REQUESTS]));

test.each([
  { name: "wire", sources: inInit("wire"), replaced: [], examples: CONVERSATIONS },
  {
    name: "control",
    sources: inInit("wire", "control", "process", "spawn", "output", "ports", "account", "kernel", "loop"),
    replaced: ["vfork", "fork", "kill", "connect", "pipe2"],
    examples: CONVERSATIONS,
  },
  {
    name: "accounts",
    sources: inInit("wire", "account"),
    replaced: ["open"],
    examples: ["user:x:7:7:A user:/home/user:/bin/sh\n", "staff:x:50:root,user\n".repeat(70)],
  },
  {
    name: "plan",
    sources: ["native/keeper/plan.c"],
    replaced: ["calloc", "getdelim"],
    examples: [`${[3, "bind", "a", "b", 1, "enter-gate"].join("\0")}\0`],
  },
])(`$name holds (FUZZ_SEED=${SEED})`, { timeout: (SECONDS + 400) * 1000 }, ({ name, sources, replaced, examples }) => {
  const cwd = temporaryFolder();
  const [program, corpus] = [join(cwd, name), join(cwd, "corpus")];
  const linking = replaced.map((call) => `-Wl,--wrap=${call}`);
  const inputs = ["-Iguest/init", "-Inative/keeper", `test/fuzz/targets/${name}.c`, ...sources];
  const build = spawnSync("clang", [...FLAGS, ...linking, ...inputs, "-o", program], {
    encoding: "utf8",
    timeout: 200_000,
  });
  expect(build.status, build.stderr).toBe(0);

  mkdirSync(corpus);
  for (const [index, example] of examples.entries()) writeFileSync(join(corpus, `example-${index}`), example);
  const options = [
    `-seed=${SEED}`,
    `-max_total_time=${SECONDS}`,
    "-timeout=60",
    "-verbosity=0",
    "-print_final_stats=1",
  ];
  // With processes and a network of its own, even a call that was not replaced could reach nothing.
  const alone = ["--pid", "--net", "--fork", "--kill-child", "--mount-proc"];
  const { status, stderr } = spawnSync("unshare", [...alone, program, ...options, corpus], {
    cwd,
    encoding: "utf8",
    timeout: (SECONDS + 150) * 1000,
  });
  expect(status, stderr).toBe(0);
  const [runs, found] = ["number_of_executed_units", "new_units_added"].map((stat) =>
    Number(new RegExp(`${stat}: +(\\d+)`).exec(stderr)[1]),
  );
  console.log(`${name}: ${runs} inputs, of which ${found} reached something new`);
  expect(found).toBeGreaterThan(0);
});

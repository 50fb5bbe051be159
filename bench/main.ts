/** `npm run bench [SUITE...]`, as root, on a quiet machine. Exits with 1 if a target is missed. */
import { spawnSync } from "node:child_process";
import { cpus, release } from "node:os";
import { loadConfig } from "../src/server/config.ts";
import { type Assets, findAssets, setup } from "../src/server/setup/index.ts";
import { asleep } from "./asleep.ts";
import { cli } from "./cli.ts";
import { controlPlane } from "./cluster/control-plane.ts";
import { cluster } from "./cluster/latency.ts";
import { burst, cold } from "./cold.ts";
import { dashboard } from "./dashboard.ts";
import { e2b } from "./e2b.ts";
import { idle, streams } from "./footprint.ts";
import { gate } from "./gate.ts";
import { interpreter } from "./interpreter.ts";
import { latency } from "./latency.ts";
import { ledger } from "./ledger.ts";
import { meter } from "./meter.ts";
import { previews } from "./previews.ts";
import { project } from "./project.ts";
import { Report } from "./report.ts";
import { state } from "./state.ts";
import { tiers } from "./tiers.ts";

const SUITES: Record<string, (report: Report, assets: Assets) => Promise<void>> = {
  latency,
  cold,
  burst,
  cli,
  project,
  interpreter,
  idle,
  asleep,
  streams,
  gate,
  previews,
  ledger,
  meter,
  state,
  e2b,
  dashboard,
  tiers,
  cluster,
  "control-plane": controlPlane,
};

function stop(message: string): never {
  console.error(message);
  process.exit(2);
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SUITES);
const suites = names.map((name) => ({
  name,
  run: SUITES[name] ?? stop(`There is no suite "${name}". Choose from: ${Object.keys(SUITES).join(", ")}.`),
}));
if (process.getuid?.() !== 0) stop("The benchmark runs containers directly, so run it as root.");
if (names.includes("latency") && spawnSync("runc", ["--version"]).error) {
  console.error("Installing runc with apt, as a baseline.");
  const status = spawnSync("sh", ["-c", "apt-get update -qq && apt-get install -y -qq runc"], {
    stdio: ["ignore", 2, 2],
  }).status;
  if (status !== 0) stop("Cannot install runc. Install it yourself, then run this again.");
}
const config = loadConfig();
await setup(config, { templates: [], report: console.error });
const assets = findAssets(config) ?? stop("Set-up did not finish. Run `corral doctor`.");

console.log(`${cpus().length} x ${cpus()[0]?.model}, Linux ${release()}, Node ${process.versions.node}`);
const report = new Report();
for (const { name, run } of suites) {
  console.log(name);
  await run(report, assets);
}
process.exitCode = report.missed > 0 ? 1 : 0;

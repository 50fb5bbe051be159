// Loaded into the server. At SIGUSR2 it collects its garbage, and writes down the memory that it still needs.
import { renameSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

process.on("SIGUSR2", async () => {
  setFlagsFromString("--expose-gc");
  // Buffers are freed a little after what held them.
  for (let round = 0; round < 3; round++) await sleep(100, runInNewContext("gc")());
  const path = `${process.env.CORRAL_HOME}/vitals.json`;
  writeFileSync(`${path}.new`, JSON.stringify(process.memoryUsage()));
  renameSync(`${path}.new`, path);
});

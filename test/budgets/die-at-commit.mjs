// Preloaded into a server. Once the file that CRASH_PLAN names holds a number N, it dies by SIGKILL at the Nth step
// from then: just before a transaction is committed, or just after.
import { existsSync, readFileSync, rmSync } from "node:fs";
import Database from "libsql";

const plan = process.env.CRASH_PLAN;
let stepsLeft;

function step() {
  if (stepsLeft === undefined && existsSync(plan)) stepsLeft = Number(readFileSync(plan, "utf8"));
  if (stepsLeft === undefined || --stepsLeft > 0) return;
  rmSync(plan);
  process.kill(process.pid, "SIGKILL");
}

const { prepare } = Database.prototype;
Database.prototype.prepare = function (query) {
  const statement = prepare.call(this, query);
  if (query !== "commit") return statement;
  const run = statement.run.bind(statement);
  statement.run = (...parameters) => {
    step();
    const result = run(...parameters);
    step();
    return result;
  };
  return statement;
};

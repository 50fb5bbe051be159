// Runs a script that a model wrote on some data, within a price and a time limit, and brings the result back.
//   node examples/clean-csv.mjs
import { Sandbox } from "corral";

const script = `
import csv
rows = {row["email"].strip().lower(): row["name"].strip() for row in csv.DictReader(open("people.csv"))}
csv.writer(open("clean.csv", "w"), lineterminator="\\n").writerows([("email", "name"), *rows.items()])
`;
const people = "name,email\n Ada ,ADA@example.com\nAda,ada@example.com \nGrace,grace@example.com\n";

const sandbox = await Sandbox.create({ maxCostCents: 5, intent: "clean a CSV file" });
try {
  const { exitCode, stderr, outputs } = await sandbox.exec("python3 clean.py", {
    files: { "clean.py": script, "people.csv": people },
    outputs: ["clean.csv"],
    timeoutMs: 15_000,
  });
  if (exitCode !== 0) throw new Error(stderr);
  console.log(outputs[0].text);
} finally {
  console.log(`It cost ${(await sandbox.close()).costCents} cents.`);
}

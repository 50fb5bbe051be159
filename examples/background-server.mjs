// Starts a web server in the background, waits until it listens, and calls it from a second command.
//   node examples/background-server.mjs
import { Sandbox } from "corral";

const app = `require("node:http")
  .createServer((request, response) => response.end("Hello from " + request.url))
  .listen(8000, "127.0.0.1", () => console.log("listening"));`;

const sandbox = await Sandbox.create({ maxCostCents: 5, files: { "app.js": app } });
try {
  const server = await sandbox.start(["node", "app.js"]);
  for await (const event of server.output({ signal: AbortSignal.timeout(30_000) })) {
    if (event.type === "stdout") break;
  }
  console.log((await sandbox.exec("curl -sS http://127.0.0.1:8000/inside")).stdout);

  await server.signal("SIGTERM");
  console.log(`The server ended by ${(await server.wait()).signal}.`);
} finally {
  await sandbox.close();
}

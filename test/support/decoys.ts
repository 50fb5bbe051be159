/** Servers for a sandbox to reach, or to fail to. */
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, onTestFinished } from "vitest";

/** Listens until the test ends. `seen` has the address that each connection was made to. */
export async function decoy(server, port = 0, host = "127.0.0.1") {
  const sockets = new Set();
  const seen = [];
  server.on("connection", (socket) => {
    seen.push(socket.localAddress?.replace("::ffff:", ""));
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
  });
  await once(server.listen(port, host), "listening");
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    return new Promise((resolve) => server.close(() => resolve()));
  });
  return { server, port: server.address().port, seen, sockets };
}

export function useFolder() {
  const folder = mkdtempSync(join(tmpdir(), "corral-decoys-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  return folder;
}

export function git(repository, ...args) {
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
  return String(execFileSync("git", ["-C", repository, ...identity, ...args], { stdio: "pipe" })).trim();
}

/** Commits `files`, making the repository if need be. Returns the commit. */
export function commit(repository, files) {
  mkdirSync(repository, { recursive: true });
  git(repository, "init", "-qb", "main");
  git(repository, "config", "http.receivepack", "true");
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(repository, path)), { recursive: true });
    writeFileSync(join(repository, path), content);
  }
  git(repository, "add", "-A");
  git(repository, "commit", "-qm", "A change");
  return git(repository, "rev-parse", "HEAD");
}

/** Git's own HTTP server for the repositories in `root`. With `credentials`, it wants them. */
export function gitHandler(root, credentials?) {
  return (request, response) => {
    if (credentials && request.headers.authorization !== `Basic ${btoa(credentials)}`) {
      return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    }
    const { pathname, search } = new URL(request.url, "http://git.test");
    const env = {
      ...{ PATH: process.env.PATH, GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: "1", PATH_INFO: pathname },
      ...{
        REQUEST_METHOD: request.method,
        QUERY_STRING: search.slice(1),
        CONTENT_TYPE: request.headers["content-type"],
      },
      ...{ HTTP_CONTENT_ENCODING: request.headers["content-encoding"], GIT_PROTOCOL: request.headers["git-protocol"] },
    };
    const backend = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
    request.pipe(backend.stdin.on("error", () => {}));
    let head = Buffer.alloc(0);
    backend.stdout.on("data", function onHead(piece) {
      head = Buffer.concat([head, piece]);
      const end = head.indexOf("\r\n\r\n");
      if (end < 0) return;
      const lines = head.toString("latin1", 0, end).split("\r\n");
      const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
      response.writeHead(Number.parseInt(Status, 10), headers).write(head.subarray(end + 4));
      backend.stdout.off("data", onHead).pipe(response);
    });
  };
}

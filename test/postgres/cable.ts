import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";

/** A relay between one server and the test's database, which fails when it is told to. */
export async function cableTo(databaseUrl: string) {
  const sockets = new Set<Socket>();
  const cable = {
    url: "",
    /** `silent` passes nothing and closes nothing, as a cut does. */
    state: "whole" as "whole" | "silent" | "refusing",
    /** The next commit that writes is lost on its way, or its answer is, and the cable then takes the state `after`. */
    nextCommit: undefined as { loses: "request" | "answer"; after: "whole" | "refusing" } | undefined,
    /** Breaks every connection. */
    reset() {
      for (const socket of sockets) socket.destroy();
    },
  };
  const server = createServer({ noDelay: true }, (near) => {
    if (cable.state === "refusing") return void near.destroy();
    const far = connect({ host: "127.0.0.1", port: Number(new URL(databaseUrl).port), noDelay: true });
    let onAnswer: (() => void) | undefined;
    near.on("data", (bytes) => {
      const fault = bytes.includes("execute note_commit") && cable.nextCommit;
      if (fault) {
        cable.nextCommit = undefined;
        onAnswer = () => {
          cable.state = fault.after;
          if (fault.after === "refusing") cable.reset();
          near.destroy();
        };
        if (fault.loses === "request") return onAnswer();
      }
      if (cable.state !== "silent") far.write(bytes);
    });
    far.on("data", (bytes) => (onAnswer ? onAnswer() : cable.state === "silent" || near.write(bytes)));
    for (const [socket, other] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => cable.state === "silent" || other.destroy());
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  cable.url = Object.assign(new URL(databaseUrl), { port: server.address().port }).href;
  onTestFinished(() => {
    server.close();
    cable.reset();
  });
  return cable;
}

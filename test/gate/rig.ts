/** A gate in the test's own process, whose guest is a plain socket. Each byte and its timing are then the test's. */
import { once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { connect as connectTls } from "node:tls";
import { onTestFinished } from "vitest";
import { Gates } from "../../src/gate/gates.ts";
import { decoy, useFolder } from "../support/decoys.ts";
import { makeCertificates, PUBLIC } from "./lab.ts";

export const GRANT = { name: "KEY", placeholder: "PLACEHOLDER", value: "the-value", hosts: [PUBLIC] };

/** `text` is all that has arrived so far, and `ending` is "end" or an error's code. */
export function listenTo(socket) {
  const heard = { socket, text: "", ending: undefined };
  socket.on("data", (piece) => (heard.text += piece.toString("latin1")));
  socket.on("error", ({ code }) => (heard.ending ??= code));
  // Node may report a reset as an end. A write tells them apart.
  socket.on("end", () => socket.write("", (error) => (heard.ending ??= error?.code ?? "end")));
  return heard;
}

export function useRig() {
  const folder = useFolder();
  const identity = makeCertificates(folder);
  const trusted = [readFileSync(join(folder, "ca.pem"), "utf8")];

  /** Puts a gate before `server`. With `proxy`, that server is the upstream proxy, and the guest dials port 80. */
  async function before(server, { grants = [], proxy = undefined } = {}) {
    const remote = await decoy(server, 0, PUBLIC);
    const gates = await Gates.start(folder, {
      ...{ listed: [], presets: {}, maxConnections: 256, trusted },
      proxies: { http: proxy && new URL(`http://${proxy}@${PUBLIC}:${remote.port}`), exceptions: "" },
    });
    const gate = gates.open("s1", mkdtempSync(join(folder, "box-")));
    gate.apply({ network: "public", grants });
    onTestFinished(() => gate.cutAll());
    const port = proxy ? 80 : remote.port;
    const destination = { localAddress: { value: PUBLIC }, localPort: { value: port } };
    const relay = await decoy(createServer((guest) => gate.onConnection(Object.defineProperties(guest, destination))));
    function dial() {
      const socket = connect({ host: "127.0.0.1", port: relay.port, allowHalfOpen: true }).on("error", () => {});
      onTestFinished(() => void socket.destroy());
      return socket;
    }
    async function dialTls(protocol = "http/1.1", socket = dial()) {
      const ca = [gates.authority.certificate, ...trusted];
      const secure = connectTls({ socket, host: PUBLIC, ca, ALPNProtocols: [protocol] });
      await once(secure, "secureConnect");
      return secure.on("error", () => {});
    }
    return { gates, gate, remote, relay, dial, dialTls };
  }
  return { identity, before };
}

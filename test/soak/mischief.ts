/** Clients and guests that behave badly. Whatever they get, the sandbox must go on as it was. */
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { KIB, MIB } from "../../src/contract/units.ts";
import { GATE_ADDRESS, LINK_PORT } from "../../src/gate/addresses.ts";
import type { Subject } from "./subject.ts";

const open = ({ client, path }: Subject, method: string, route: string, headers = {}) =>
  client.open(method, path + route, headers);

/** Stays a while without reading, then goes, with a reset or with a goodbye. */
async function vanish({ dice }: Subject, outgoing) {
  outgoing.on("response", (incoming) => incoming.on("error", () => {}));
  await sleep(dice.between(0, 400));
  const { socket } = outgoing;
  if (dice.oneIn(2) && socket && !socket.connecting && !socket.destroyed) socket.resetAndDestroy();
  outgoing.destroy();
}

export const BAD_CLIENTS = {
  /** The file that it would have replaced must stay whole. */
  async halfAnUpload(box: Subject) {
    const outgoing = open(box, "PUT", box.contentRoute(box.dice.pick([...box.files.keys()])), {
      "content-length": MIB,
    });
    outgoing.write(box.dice.bytes(box.dice.between(1, 300 * KIB)));
    await vanish(box, outgoing);
  },

  async halfARequest(box: Subject) {
    const outgoing = open(box, "POST", "/exec", { "content-length": 100 });
    outgoing.write('{"command": "tr');
    await vanish(box, outgoing);
  },

  async slowUpload(box: Subject) {
    const pieces = Array.from({ length: 8 }, () => box.dice.bytes(100));
    const outgoing = open(box, "PUT", box.contentRoute("/home/user/slow"));
    const answered = once(outgoing, "response").catch(() => []);
    for (const piece of pieces) await sleep(box.dice.between(0, 100), outgoing.write(piece));
    outgoing.end();
    const [incoming] = await answered;
    if (incoming?.on("error", () => {}).resume().statusCode === 200) {
      box.files.set("/home/user/slow", Buffer.concat(pieces));
    }
  },

  async unreadDownload(box: Subject) {
    await box.sh("truncate -s 200M sparse");
    const route = box.dice.pick([box.contentRoute("/home/user/sparse"), "/files/archive?path=."]);
    await vanish(box, open(box, "GET", route).end());
  },

  async unreadOutput(box: Subject) {
    const { process_id } = await box.act("processes", { command: "yes | head -c 20M; sleep 600" });
    await vanish(box, open(box, "GET", `/processes/${process_id}/output`).end());
  },

  abandonedCommand: (box: Subject) => vanish(box, open(box, "POST", "/exec").end('{"command": "sleep 600"}')),
  abandonedWatch: (box: Subject) => vanish(box, open(box, "GET", "/files/watch?path=.&recursive=true").end()),
  abandonedEvents: (box: Subject) => vanish(box, box.client.open("GET", "/events").end()),
};

export const BAD_GUESTS = {
  async flood(box: Subject) {
    const result = await box.exec("yes | head -c 8M; yes | head -c 8M >&2", { max_output_bytes: 64 * KIB });
    expect([result.exit_code, result.truncated]).toEqual([0, true]);
    expect(Math.max(result.stdout.length, result.stderr.length)).toBeLessThanOrEqual(65 * KIB);
  },

  async endlessFlood(box: Subject) {
    expect((await box.exec("yes $'\\e[2J\\xff'", { timeout_ms: 150, max_output_bytes: KIB })).timed_out).toBe(true);
  },

  async binaryOutput(box: Subject) {
    const stdin = box.dice.bytes(box.dice.between(1, 200 * KIB)).toString("base64");
    expect((await box.sh(["cat"], { stdin, encoding: "base64" })) === stdin).toBe(true);
  },

  async strangeNames(box: Subject) {
    await box.sh("mkdir -p odd; cd odd; touch $'\\xff\\n\\e' ./- '\"'; ln -sfn . loop; [ -p pipe ] || mkfifo pipe");
    expect((await box.call("GET", "/files/list?path=odd&depth=5")).entries).toHaveLength(5);
    await box.call("GET", "/files/archive?path=odd");
  },

  /** The far end of its own link is all that a guest can reach. */
  async noiseAtTheGate(box: Subject) {
    const ends = [`tcp/${GATE_ADDRESS}/${LINK_PORT}`, `udp/${GATE_ADDRESS}/53`, `tcp/${GATE_ADDRESS}/53`];
    const script = `cat > /tmp/noise; for end in ${ends.join(" ")}; do cat /tmp/noise > /dev/$end; done; true`;
    await box.sh(script, { stdin: box.dice.bytes(box.dice.between(1, 1200)).toString("base64"), encoding: "base64" });
  },
};

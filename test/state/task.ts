import { expect } from "vitest";
import { keeperPids } from "../support/leftovers.ts";
import { until } from "../support/server.ts";

/** A task that is halfway through: it counts in memory, appends to a file that it holds open, and listens on a port. */
const TASK = `
import os, random, socket, time
numbers, log, server = [], open("task.log", "a", buffering=1), socket.create_server(("127.0.0.1", 7777))
random.seed(1)
while True:
    with server.accept()[0] as client:
        numbers.append(int(client.recv(99))); print(numbers[-1], file=log)
        client.sendall(f"{sum(numbers)} {random.random()} {os.urandom(8).hex()} {time.time()}".encode())`;

export const act = async (box, action, body = {}) => (await box.api.ok("POST", `${box.path}/${action}`, body)).data;

/** Adds a number to the task's list, and returns what it then says. */
export async function tell(box, number) {
  const said = await box.sh(`exec 3<>/dev/tcp/127.0.0.1/7777; echo ${number} >&3; read -r said <&3; echo $said`);
  const [sum, seeded, random, seconds] = said.split(" ");
  return { sum: Number(sum), seeded, random, nowMs: Number(seconds) * 1000 };
}

/** Leaves a mark in the home, in the system, and in memory. */
export async function mark(box) {
  await box.sh("echo home > ~/mark; echo tmp > /tmp/mark; echo system | sudo tee /etc/mark");
  await box.start(["python3", "-c", TASK]);
  await until(async () => (await box.exec("grep -qi :1E61 /proc/net/tcp")).exit_code === 0, "the task to listen");
  expect((await tell(box, 1)).sum).toBe(1);
  return box;
}

export const EVERYTHING = "home system tmp process";
export const FILES = "home system";

export async function marksOf(box) {
  const { stdout } = await box.exec(
    "cat ~/mark /etc/mark /tmp/mark; grep -qi ':1E61 .* 0A ' /proc/net/tcp && echo process",
  );
  return stdout.trim().replaceAll("\n", " ");
}

/** Every process of the server and its sandboxes dies at once, and what they had not written is written. */
export async function reboot(server, env = {}) {
  await server.crash();
  for (const pid of keeperPids(`${server.home}/`)) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It went with its keeper.
    }
  }
  await server.start(env);
}

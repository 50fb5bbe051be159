import { createHash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { sha256, zeros } from "../support/bytes.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";

const api = new Api(useServer({ env: WITH_POOL }));
const feed = (process, body, close = false) => api.call("POST", `${process}/stdin?close=${close}`, undefined, { body });

test("a background command is listed, fed and followed to its exit", async () => {
  const box = await api.sandbox();
  const process = await box.start("sha256sum; echo bye >&2; exit 4", { stdin: true });
  const { processes } = await api.ok("GET", `${box.path}/processes`);
  expect(processes).toMatchObject([{ command: "sha256sum; echo bye >&2; exit 4", exit: null, terminal: false }]);

  const input = randomBytes(5_000_000);
  expect(await feed(process, input.subarray(0, 100))).toMatchObject({ ok: true });
  expect(await feed(process, input.subarray(100), true)).toMatchObject({ ok: true });
  const { stdout, stderr, last } = await box.follow(process);
  expect([String(stdout), String(stderr)]).toEqual([`${sha256(input)}  -\n`, "bye\n"]);
  expect(last).toMatchObject({ type: "exit", exit_code: 4 });
  expect(await api.ok("GET", process)).toMatchObject({ exit: { exit_code: 4 } });
  expect(await feed(process, "late")).toMatchObject({ status: 409, error: "stdin_closed" });
  expect(String((await box.follow(process, "?stdout_offset=64&stderr_offset=4")).stdout)).toBe("  -\n");
});

test("a signal reaches the command's group, and with `tree` what has left it", async () => {
  const box = await api.sandbox();
  const process = await box.start("setsid sleep 901 & sleep 902; true");
  const sleepers = async () => (await box.exec("pgrep -a -x sleep | cut -d' ' -f3 | sort | xargs")).stdout.trim();
  await until(async () => (await sleepers()) === "901 902", "both to start");
  expect(await api.call("POST", `${process}/signal`, { signal: "SIGNOPE" })).toMatchObject({ status: 400 });
  await api.ok("POST", `${process}/signal`, { signal: "term" });
  expect((await box.follow(process)).last).toMatchObject({ exit_code: 143, signal: "SIGTERM" });
  await until(async () => (await sleepers()) === "901", "the group to die");
  await api.ok("POST", `${process}/signal`, { signal: "SIGKILL", tree: true });
  await until(async () => (await sleepers()) === "", "the tree to die");
});

test("an unknown process is a 404 on every route", async () => {
  const process = `${(await api.sandbox()).path}/processes/000000000abc`;
  const replies = [
    await api.call("GET", process),
    await api.call("POST", `${process}/signal`, { signal: "TERM" }),
    await feed(process, "x"),
  ];
  for (const reply of replies) expect(reply).toMatchObject({ status: 404, error: "process_not_found" });
});

test("a reader that does not read holds the command up, and loses nothing", async () => {
  const box = await api.sandbox();
  const process = await box.start("head -c 300000000 /dev/zero; touch finished");
  const response = await api.raw("GET", `${process}/output`);
  await sleep(3000);
  expect(await box.sh("ls")).toBe("");
  await response.body.cancel();
  await api.ok("POST", `${process}/signal`, { signal: "KILL" });
});

test("output survives dropped connections, byte for byte", async () => {
  const box = await api.sandbox();
  await box.sh("dd if=/dev/urandom of=data bs=1MB count=90 iflag=fullblock");
  const [expected] = (await box.sh("sha256sum data")).split(" ");
  const process = await box.start(["cat", "data"]);
  const hash = createHash("sha256");
  let [offset, connections, exited] = [0, 0, false];
  while (!exited) {
    const dropAt = offset + 11_000_000;
    connections++;
    for await (const event of box.events(`${process}/output?stdout_offset=${offset}`)) {
      exited = event.type === "exit";
      if (exited) break;
      expect([event.type, event.offset]).toEqual(["stdout", offset]);
      hash.update(event.bytes);
      offset += event.bytes.length;
      if (offset > dropAt) break;
    }
  }
  expect(connections).toBeGreaterThan(7);
  expect(hash.digest("hex")).toBe(expected);
});

test("output that is no longer kept is reported as a gap", async () => {
  const box = await api.sandbox({ memory_mib: 512 });
  const process = await box.start(zeros(20));
  expect((await box.follow(process)).stdout.length).toBe(20_000_000);
  const again = await box.follow(process);
  expect(again.stdout.length).toBe(8 * 1024 * 1024);
  expect(again.events[0]).toEqual({
    type: "gap",
    stream: "stdout",
    offset: 0,
    size_bytes: 20_000_000 - again.stdout.length,
  });
});

test("a terminal has a size that can change, job control and an end of input", async () => {
  const box = await api.sandbox();
  const process = await box.start(["bash", "--norc", "-i"], { terminal: { cols: 100, rows: 30 } });
  let screen = "";
  const reading = (async () => {
    for await (const event of box.events(`${process}/output`)) {
      if (event.type === "exit") return event;
      screen += event.bytes;
    }
  })();
  const type = async (keys, awaited) => {
    await feed(process, keys);
    await until(() => screen.includes(awaited), `${awaited} after ${keys}`).catch(() =>
      expect(screen).toContain(awaited),
    );
  };

  await type("echo $(stty size) $TERM $(tty)\n", "30 100 xterm-256color /dev/pts/");
  await type("sh -c 'trap \"stty size\" WINCH; echo wait$((1+1)); while :; do sleep 0.1; done'\n", "wait2");
  await api.ok("POST", `${process}/resize`, { cols: 120, rows: 40 });
  await type("", "40 120");
  screen = "";
  await type("\x03", "$ ");
  await type("echo status=$?\n", "status=130");
  await feed(process, "exit 9\n");
  expect(await reading).toMatchObject({ exit_code: 9 });

  const counter = await box.start(["wc", "-l"], { terminal: { cols: 80, rows: 24 } });
  await feed(counter, "one\ntwo\n", true);
  expect(String((await box.follow(counter)).stdout)).toMatch(/\b2\r\n$/);
  const piped = await box.start("sleep 60");
  expect(await api.call("POST", `${piped}/resize`, { cols: 1, rows: 1 })).toMatchObject({ status: 400 });
});

test("closing a sandbox ends the streams on it with the reason", async () => {
  const box = await api.sandbox();
  const process = await box.start("echo up; sleep 600");
  const running = box.exec("touch begun; sleep 600");
  await until(async () => (await box.sh("ls")) === "begun", "the command to start");
  const seen = [];
  for await (const event of box.events(`${process}/output`)) if (seen.push(event) === 1) await box.close();
  expect(seen.at(-1)).toMatchObject({ type: "exit", reason: "sandbox_ended" });
  expect(await running).toMatchObject({ reason: "sandbox_ended", exit_code: 137 });
});

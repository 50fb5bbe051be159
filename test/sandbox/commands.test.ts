import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { Api } from "../support/api.ts";
import { zeros } from "../support/bytes.ts";
import { until, useServer, WITH_POOL } from "../support/server.ts";

const api = new Api(useServer({ env: WITH_POOL }));

describe("a command", () => {
  test("keeps exact bytes apart on stdout and stderr", async () => {
    const box = await api.sandbox();
    const stdin = randomBytes(700_000).toString("base64");
    const result = await box.exec("tee /tmp/copy; printf '\\0\\377\\r\\n' >&2", { stdin, encoding: "base64" });
    expect(result.stdout).toBe(stdin);
    expect([...Buffer.from(result.stderr, "base64")]).toEqual([0, 255, 13, 10]);
    expect(result).toMatchObject({ exit_code: 0, timed_out: false, truncated: false, reason: null });
  });

  test("has stdin closed unless it is given, and need not read it", async () => {
    const box = await api.sandbox();
    expect(await box.sh("cat; echo done")).toBe("done");
    expect(await box.sh("cat; echo done", { stdin: "" })).toBe("done");
    expect(await box.sh("echo ignored", { stdin: "x".repeat(3_000_000) })).toBe("ignored");
  });

  test.each([
    ["exit 3", { exit_code: 3, signal: null }],
    ["exit 137", { exit_code: 137, signal: null }],
    ["kill -TERM $$", { exit_code: 143, signal: "SIGTERM" }],
    ["kill -SEGV $$", { exit_code: 139, signal: "SIGSEGV" }],
    [["no-such-program"], { exit_code: 127, stderr: "no-such-program: command not found\n" }],
    [["/etc/passwd"], { exit_code: 126 }],
    ["--version", { exit_code: 127 }],
    ["set -o pipefail; yes | head -1", { exit_code: 141, stdout: "y\n", stderr: "" }],
  ])("%j ends as in a shell", async (command, expected) => {
    expect(await (await api.sandbox()).exec(command)).toMatchObject(expected);
  });

  test("given as a list is not touched by a shell", async () => {
    const words = ["$HOME", "a b", "", "*", "; rm x", "é\n"];
    const result = await (await api.sandbox()).exec(["printf", "[%s]", ...words]);
    expect(result.stdout).toBe(words.map((word) => `[${word}]`).join(""));
  });

  test("takes variables from the command over the sandbox over the image", async () => {
    const box = await api.sandbox({ env: { A: "sandbox", B: "sandbox", LANG: "C" } });
    expect(await box.sh('echo "$A $B $LANG $HOME"', { env: { B: "command" } })).toBe("sandbox command C /home/user");
    expect(await (await api.sandbox()).sh("echo $LANG; locale charmap")).toBe("C.UTF-8\nUTF-8");
  });

  test("runs as its user, in its folder", async () => {
    const box = await api.sandbox();
    expect(await box.sh("mkdir sub; id -u; pwd")).toBe("1000\n/home/user");
    for (const cwd of ["sub", "~/sub", "/home/user/sub/"]) expect(await box.sh("pwd", { cwd })).toBe("/home/user/sub");
    expect(await box.sh("id -u; echo $HOME", { user: "root" })).toBe("0\n/root");
    expect(await box.tryExec("true", { cwd: "nowhere" })).toMatchObject({ status: 404, error: "file_not_found" });
    expect(await box.tryExec("true", { user: "nobody-here" })).toMatchObject({ status: 400, error: "unknown_user" });
  });

  test("inherits three descriptors, no blocked signal, and can open its own streams", async () => {
    const box = await api.sandbox();
    const script = "import os,signal;print(sorted(os.listdir('/proc/self/fd')),signal.pthread_sigmask(0,[]))";
    expect(await box.sh(["python3", "-c", script])).toBe("['0', '1', '2', '3'] set()");
    expect(await box.exec("echo a >/dev/stdout; echo b >/dev/stderr")).toMatchObject({ stdout: "a\n", stderr: "b\n" });
  });

  test("returns without its background job, which lives on and can still write", async () => {
    const box = await api.sandbox();
    expect(await box.sh("(while echo tick; do date +%N > beat; sleep 0.1; done) >&2 & sleep 600 & echo started")).toBe(
      "started",
    );
    const beats = new Set();
    await until(async () => beats.add(await box.sh("cat beat || true")).size > 4, "the job to go on");
    expect(await box.sh("pgrep -c -f '^sleep 600'")).toBe("1");
  });

  test("that times out loses its whole tree, and only its own", async () => {
    const box = await api.sandbox();
    await box.sh("sleep 1000 & echo bystander");
    const escapes = "setsid sleep 1001 & (env -i nohup sleep 1002 &) ; sudo setsid -f sleep 1003; trap '' TERM";
    const result = await box.exec(`${escapes}; echo partial; sleep 1004`, { timeout_ms: 4000 });
    expect(result).toMatchObject({ timed_out: true, exit_code: 124, reason: "timeout", stdout: "partial\n" });
    await until(async () => (await box.sh("pgrep -a sleep | cut -d' ' -f2-")) === "sleep 1000", "the tree to die");
  });

  test("is killed when its caller goes away", async () => {
    const box = await api.sandbox();
    const leaving = new AbortController();
    const call = api.call("POST", `${box.path}/exec`, { command: "sleep 777; true" }, { signal: leaving.signal });
    const count = async () => (await box.exec("pgrep -c -x sleep")).stdout.trim();
    await until(async () => (await count()) === "1", "the command to start");
    leaving.abort();
    await expect(call).rejects.toThrow();
    await until(async () => (await count()) === "0", "the command to die");
  });

  test("has its output cut at the limit, and still runs to its end", async () => {
    const box = await api.sandbox();
    const result = await box.exec(`printf ${"a".repeat(20)}; ${zeros(50)}; echo end >&2`, { max_output_bytes: 10 });
    expect(result).toMatchObject({ stdout: "a".repeat(10), stderr: "end\n", truncated: true, exit_code: 0 });
    expect(await box.exec("printf 12345", { max_output_bytes: 5 })).toMatchObject({ truncated: false });
    const flood = await box.exec("yes", { timeout_ms: 1500 });
    expect([flood.stdout.length, flood.truncated, flood.timed_out]).toEqual([1024 * 1024, true, true]);
  });

  test("can be given files and bring others back", async () => {
    const box = await api.sandbox({ files: { "seed.txt": "from create" } });
    const files = [{ path: "in/run.sh", content: "printf '\\377' > out.bin; cp ../seed.txt .", mode: 0o755 }];
    const result = await box.exec("cd in && ./run.sh", { files, outputs: ["in/out.bin", "in/seed.txt", "missing"] });
    expect(result.outputs).toMatchObject([
      { path: "in/out.bin", content: "/w==", encoding: "base64", size_bytes: 1 },
      { path: "in/seed.txt", content: "from create", encoding: "utf8" },
      { path: "missing", error: "file_not_found" },
    ]);
  });

  test("is not mixed up with others running at once", async () => {
    const box = await api.sandbox();
    const numbers = Array.from({ length: 60 }, (_, index) => String(index));
    expect(await Promise.all(numbers.map((number) => box.sh(`echo ${number}`)))).toEqual(numbers);
  });
});

describe("sudo", () => {
  test("runs as root with the caller's streams, folder and exit code", async () => {
    const box = await api.sandbox();
    expect(await box.sh("cd /tmp; echo piped | sudo tee /etc/made; sudo pwd; stat -c %U /etc/made")).toBe(
      "piped\n/tmp\nroot",
    );
    expect((await box.exec("sudo sh -c 'exit 7'")).exit_code).toBe(7);
    expect((await box.exec("sudo no-such-program")).exit_code).toBe(127);
    expect(await box.sh("sudo -n -u nobody id -un; sudo sudo -u user id -un; sudo -i pwd; sudo -v")).toBe(
      "nobody\nuser\n/root",
    );
  });

  test("drops variables unless asked to keep them", async () => {
    const box = await api.sandbox({ env: { KEPT: "yes" } });
    const show = "sh -c 'echo [$KEPT$SET] $HOME $SUDO_USER'";
    const lines = await box.sh(`sudo ${show}; sudo -E ${show}; sudo --preserve-env=KEPT ${show}; sudo SET=1 ${show}`);
    expect(lines.split("\n")).toEqual(["[] /root user", "[yes] /root user", "[yes] /root user", "[1] /root user"]);
  });

  test("passes signals on", async () => {
    const inner = "trap 'echo caught; exit 5' TERM; touch /tmp/ready; while :; do sleep 0.1; done";
    const script = `sudo sh -c "${inner}" & until [ -e /tmp/ready ]; do sleep 0.1; done; kill $!; wait $!`;
    expect(await (await api.sandbox()).exec(script)).toMatchObject({ stdout: "caught\n", exit_code: 5 });
  });
});

test("the base template has its tools", async () => {
  const box = await api.sandbox({ files: { "a.c": '#include <stdio.h>\nint main(){puts("c");}' } });
  const tools = "cc a.c && ./a.out && node -p 1+1 && python3 -c 'print(3)'";
  expect(await box.sh(`${tools} && for t in git curl pip npm make; do $t --version >/dev/null || exit; done`)).toBe(
    "c\n2\n3",
  );
});

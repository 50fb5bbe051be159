import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { expect } from "vitest";
import { sha256 } from "../support/bytes.ts";
import { until } from "../support/server.ts";
import type { Cases } from "./suite.ts";

export const commands: Cases = {
  async "a command has its input, output, exit code, variables and folder"({ box, params }) {
    const command = "cat; echo $GIVEN $EXTRA $PWD $LANG $(hostname); echo oops >&2; exit 3";
    expect(await box.exec(command, { stdin: "héllo ", env: { EXTRA: "now" }, cwd: "/etc" })).toMatchObject({
      ...{ stdout: "héllo at create now /etc C.UTF-8 sandbox\n", stderr: "oops\n", exit_code: 3 },
    });
    expect(await box.exec(["no-such-program"])).toMatchObject({ exit_code: 127 });
    expect(await box.info()).toMatchObject({ isolation: params.isolation, state: "running" });
  },

  async "the user is 1000, with sudo"({ box }) {
    expect(await box.sh("echo $(id -u) $PWD $(sudo id -u); touch /etc/mine 2>/dev/null || echo refused")).toBe(
      "1000 /home/user 0\nrefused",
    );
    expect(await box.sh("ulimit -n 256; useradd other && su other -c 'id -un'", { user: "root" })).toBe("other");
  },

  async "Python, Node, git and the compiler work"({ box, patienceMs }) {
    const script = `cd $(mktemp -d) && git init -q && echo 'int main() { return 7; }' > a.c && gcc a.c && git add a.c
      ./a.out; echo $? $(node -p '6 * 7') $(python3 -c 'import multiprocessing as m; print(m.Pool(1).apply(abs, [-5]))')`;
    expect(await box.sh(script, { timeout_ms: patienceMs })).toBe("7 42 5");
  },

  async "a timeout kills all that the command started"({ box, patienceMs }) {
    const result = await box.exec("setsid sleep 7001 & sudo sleep 7002", { timeout_ms: patienceMs / 60 });
    expect(result).toMatchObject({ timed_out: true, exit_code: 124 });
    await until(async () => (await box.exec(["pgrep", "-f", "sleep 700"])).exit_code === 1, "its children", patienceMs);
  },

  async "a background command takes input and signals, and may have a terminal"({ api, box }) {
    const reader = await box.start("stty size; wc -l", { terminal: { cols: 100, rows: 30 } });
    await api.ok("POST", `${reader}/stdin?close=true`, undefined, { body: "one\ntwo\n" });
    expect(String((await box.follow(reader)).stdout)).toMatch(/30 100\r\n(.*\r\n)*2\r\n$/);
    const sleeper = await box.start(["sleep", "600"]);
    await api.ok("POST", `${sleeper}/signal`, { signal: "TERM" });
    expect((await box.follow(sleeper)).last).toMatchObject({ signal: "SIGTERM" });
  },

  async "nothing of the host's is in sight, even for root"({ box, lab: { server } }) {
    const everything = "env; cat /proc/[0-9]*/{environ,cmdline} /proc/1/mountinfo; ls -l /proc/1/fd /dev";
    const { stdout } = await box.exec(everything, { user: "root" });
    expect(stdout).toContain("/home/user");
    for (const secret of [server.home, server.key, server.ownerKey, "keeper.sock"])
      expect(stdout).not.toContain(secret);
  },
};

export const files: Cases = {
  async "bytes go in and out unchanged, and belong to the user"({ box }) {
    const bytes = randomBytes(3 << 20);
    expect(await box.write("data/blob", bytes)).toMatchObject({ status: 200 });
    expect(await box.sh("stat -c '%U %a' data/blob; sha256sum < data/blob")).toBe(`user 644\n${sha256(bytes)}  -`);
    expect(sha256(await box.read("data/blob"))).toBe(sha256(bytes));
    await box.sh("rm -r data");
  },

  async "a watch reports a change"({ box }) {
    await box.sh("mkdir watched");
    const seen = [];
    for await (const { type, path } of box.events(box.file("/watch", { path: "watched" }))) {
      if (type === "ready") await box.sh("touch watched/new");
      else if (seen.push(`${type} ${path}`)) break;
    }
    expect(seen).toEqual(["create /home/user/watched/new"]);
  },

  async "a guest's link leads only to the guest's files"({ api, box, lab: { server } }) {
    const hostFile = join(server.home, "credentials.json");
    await box.sh(`ln -s ${hostFile} absolute; ln -s ${"../".repeat(12)}${hostFile} relative`);
    for (const path of ["absolute", "relative"]) {
      expect(await api.call("GET", box.file("/content", { path }))).toMatchObject({ error: "file_not_found" });
    }
  },

  async "root changes the system, and no other sandbox sees it"({ api, box, params }) {
    const other = await api.sandbox(params);
    await other.sh("touch ~/theirs /tmp/theirs; sudo sh -c 'rm /usr/bin/jq; echo theirs >> /etc/issue'; sleep 600 &");
    await other.sh("until pgrep sleep; do :; done");
    const look = "ls ~/theirs /tmp/theirs /usr/bin/jq 2>/dev/null | xargs; grep -c theirs /etc/issue; pgrep -c sleep";
    expect((await other.exec(look)).stdout).toBe("/home/user/theirs /tmp/theirs\n1\n1\n");
    expect((await box.exec(look)).stdout).toBe("/usr/bin/jq\n0\n0\n");
  },
};

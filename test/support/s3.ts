/** A real object store: SeaweedFS, on loopback. `scripts/lib/install-conda-packages seaweedfs` installs it. */
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "minio";
import { freePorts } from "./ports.ts";

const CACHE = process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
const WEED = join(CACHE, "corral-tests/conda/seaweedfs/bin/weed");
const START_MS = 120_000;

export interface TestBucket {
  url: string;
  bucket: string;
  region: string;
  accessKey: string;
  secret: string;
  /** For looking at what is stored, and for damaging it. */
  client: Client;
  stop(): Promise<void>;
}

/** Resolves when the bucket exists. SeaweedFS 4.18 holds up large writes for its first 15 s. */
export async function startBucket(): Promise<TestBucket> {
  if (!existsSync(WEED)) throw new Error("SeaweedFS is missing. Run: scripts/lib/install-conda-packages seaweedfs");
  const dir = mkdtempSync(join(tmpdir(), "corral-s3-"));
  const names = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const ports = await freePorts(names.length);
  const [accessKey, secret] = [randomBytes(8).toString("hex"), randomBytes(16).toString("hex")];
  const flags = [
    ...[`dir=${dir}`, "ip=127.0.0.1", "ip.bind=127.0.0.1", "s3", "s3.port.iceberg=0", "master.telemetry=false"],
    ...["master.peers=none", "master.volumeSizeLimitMB=1024", "volume.max=100", "volume.minFreeSpace=0"],
    ...[`s3.localSocket=${dir}/s3.sock`, `filer.localSocket=${dir}/filer.sock`],
    ...names.map((name, index) => `${name}=${ports[index]}`),
  ];
  // It ends with the test's process, however that ends.
  const weed = spawn("setpriv", ["--pdeathsig=KILL", WEED, "server", ...flags.map((flag) => `-${flag}`)], {
    cwd: dir,
    env: { PATH: process.env.PATH, HOME: dir, AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secret },
    stdio: ["ignore", "ignore", "pipe"],
  });
  let said = "";
  weed.stderr.on("data", (chunk) => {
    said = (said + chunk).slice(-4000);
  });
  const gone = once(weed, "exit");
  const stop = async () => {
    weed.kill("SIGKILL");
    await gone;
    // It makes these whatever it is told.
    const sockets = ["s3", "master", "volume", "filer"].flatMap((part) =>
      ports.map((port) => `/tmp/seaweedfs-${part}-grpc-${port}.sock`),
    );
    for (const path of [dir, ...sockets]) rmSync(path, { recursive: true, force: true });
  };

  const [bucket, region, port = 0] = ["corral", "us-east-1", ports[0]];
  const client = new Client({ endPoint: "127.0.0.1", port, useSSL: false, region, accessKey, secretKey: secret });
  for (const untilMs = Date.now() + START_MS; ; await sleep(100)) {
    try {
      if (!(await client.bucketExists(bucket))) await client.makeBucket(bucket, region);
      await client.putObject(bucket, "probe", "probe");
      await client.removeObject(bucket, "probe");
      return { url: `http://127.0.0.1:${port}`, bucket, region, accessKey, secret, client, stop };
    } catch (cause) {
      if (weed.exitCode === null && Date.now() < untilMs) continue;
      await stop();
      throw new Error(`SeaweedFS did not start:\n${said}`, { cause });
    }
  }
}

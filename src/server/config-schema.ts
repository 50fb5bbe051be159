import { z } from "zod";
import { ruleText } from "../contract/network.ts";
import { address } from "../contract/payments.ts";
import { DAY_MS, HOUR_MS } from "../contract/units.ts";
import { LIMITS } from "../worker/cgroup-layout.ts";

const absolutePath = z.string().startsWith("/", "must be an absolute path");
const price = z.number().min(0).max(1e6);
const multiplier = z.number().min(0).max(100).default(1);

/** 0 is for ever. */
const keptMs = (usual: number) => z.int().min(0).default(usual);

const webUrl = z.url({ protocol: /^https?$/ });
const chainAccount = {
  ...{ pay_to: address.optional(), chain_id: z.int().min(1).optional() },
  ...{ asset: address.optional(), rpc_url: webUrl.optional() },
};

/** Names can be put under it, which they cannot under an address. */
function isDomainUrl(text: string): boolean {
  return /^https?:\/\/([a-z0-9-]+\.)*[a-z][a-z0-9-]*(:\d+)?\/?$/i.test(text) && URL.canParse(text);
}

const isLimit = (text: string) => LIMITS.some((limit) => limit === text);

/** The keys of `config.toml`. `limits.max_sandboxes` is `CORRAL_LIMITS_MAX_SANDBOXES` in the environment. */
export const ConfigSchema = z.strictObject({
  host: z.string().min(1).default("127.0.0.1"),
  /** 0 takes any free port. */
  port: z.int().min(0).max(65_535).default(7070),
  log_level: z.enum(["debug", "info", "warn", "error"]).default("info"),
  /** How long a server started on demand waits, with no sandbox and no request, before it exits. 0 is never. */
  idle_exit_ms: z.int().min(0).default(1_800_000),
  /** How an ordinary user's server runs: as that user, or as root through sudo. */
  run_as: z.enum(["auto", "user", "root"]).default("auto"),
  /** Programs and images, shared by every home on the machine. */
  assets_dir: absolutePath.default("/var/lib/corral"),
  runsc_path: absolutePath.optional(),
  debian_mirror: z.url().optional(),
  /** With cgroup v2, the group to create ours in, as a path below the hierarchy's root. */
  cgroup_parent: absolutePath.default("/"),
  pool: z
    .strictObject({
      size: z.int().min(0).max(1000).default(4),
      /** Of any one kind. Defaults to four times `size`. */
      max_size: z.int().min(0).max(1000).optional(),
      /** Defaults to a tenth of the machine's. */
      memory_mib: z.int().min(0).optional(),
      remember_ms: z.int().min(1000).max(DAY_MS).default(600_000),
    })
    .prefault({}),
  sleep: z
    .strictObject({
      /** The default for a session. 0 is never. */
      after_ms: z.int().min(0).default(60_000),
      to_disk_after_ms: z.int().min(0).default(600_000),
      retention_ms: z
        .int()
        .min(1000)
        .default(7 * DAY_MS),
    })
    .prefault({}),
  limits: z
    .strictObject({
      max_sandboxes: z.int().min(1).default(1000),
      /** Defaults to the machine's cores, and at least 2. */
      max_vcpus: z.int().min(1).optional(),
      /** Defaults to the machine's memory, and at least 4096. */
      max_memory_mib: z.int().min(128).optional(),
      max_disk_mib: z.int().min(64).default(102_400),
      max_lifetime_ms: z
        .int()
        .min(1000)
        .default(24 * HOUR_MS),
      max_retention_ms: z
        .int()
        .min(1000)
        .max(36_500 * DAY_MS)
        .default(365 * DAY_MS),
      /** Processes and threads, per user in a sandbox. */
      max_processes: z.int().min(16).max(32_768).default(512),
      min_free_memory_mib: z.int().min(0).default(256),
      min_free_disk_mib: z.int().min(0).default(1024),
      /** Those that sandboxes may run without, where a server without root cannot enforce them. */
      unenforced: z.array(z.string().refine(isLimit, `is not one of ${LIMITS.join(", ")}`)).default([]),
      /** For all keys together, on services that someone else runs. */
      outside_monthly_cents: price.default(5000),
    })
    .prefault({}),
  network: z
    .strictObject({
      /** Hosts and ranges that are not public, and that a sandbox's policy may still allow. */
      allow_private: z.array(ruleText()).max(1000).default([]),
      /** These two default to the usual variables. */
      proxy: z.url({ protocol: /^https?$/ }).optional(),
      no_proxy: z.string().optional(),
      ca_file: absolutePath.optional(),
      /** Open at once, for each sandbox. */
      max_connections: z.int().min(1).max(60_000).default(256),
    })
    .prefault({}),
  previews: z
    .strictObject({
      /** Defaults to the one after `port`, or any free one if that is taken. */
      port: z.int().min(0).max(65_535).optional(),
      /** Where a proxy or wildcard DNS offers them. */
      url: z
        .string()
        .refine(isDomainUrl, "must be a scheme and a domain, such as https://preview.example.com")
        .optional(),
    })
    .prefault({}),
  /** The names under which the dashboard answers, besides `localhost` and addresses. */
  ui: z.strictObject({ hosts: z.array(z.hostname()).max(100).default([]) }).prefault({}),
  images: z
    .strictObject({
      /** Both count layers as downloaded and as unpacked. */
      max_image_mib: z.int().min(1).default(10_240),
      max_total_mib: z.int().min(0).default(51_200),
      /** Logins for every key, in the form of Docker's `config.json`. */
      auth_file: absolutePath.optional(),
      /** Registries that are spoken to without TLS. */
      plain_http: z.array(ruleText()).max(1000).default([]),
    })
    .prefault({}),
  /** How long calls under way have to finish once the server is told to stop. */
  shutdown_grace_ms: z.int().min(0).max(HOUR_MS).default(3000),
  /** Off until both files are named. */
  tls: z
    .strictObject({
      cert_file: absolutePath.optional(),
      key_file: absolutePath.optional(),
      host: z.string().min(1).default("0.0.0.0"),
      port: z.int().min(0).max(65_535).default(7443),
    })
    .prefault({}),
  /** Off until it has a URL. */
  traces: z
    .strictObject({
      url: webUrl.optional(),
      /** The whole value of the Authorization header. */
      secret: z
        .string()
        .regex(/^[ -~]+$/, "must be one line of ASCII")
        .optional(),
      sample_ratio: z.number().min(0).max(1).default(1),
    })
    .prefault({}),
  retention: z
    .strictObject({
      history_ms: keptMs(0),
      ended_sandboxes_ms: keptMs(0),
      connections_ms: keptMs(30 * DAY_MS),
      events_ms: keptMs(30 * DAY_MS),
      build_logs_ms: keptMs(0),
    })
    .prefault({}),
  /** Without working KVM there are no VMs, unless their processors may be emulated, which is slow. */
  vm: z.strictObject({ emulation: z.boolean().default(false) }).prefault({}),
  hosted: z.strictObject({ sweep_ms: z.int().min(250).max(DAY_MS).default(300_000) }).prefault({}),
  payments: z
    .strictObject({
      /** Of a challenge, and so of the credential that a stock client signs for it. */
      validity_ms: z.int().min(10_000).max(HOUR_MS).default(360_000),
      settle_timeout_ms: z.int().min(1000).max(300_000).default(60_000),
      max_top_up_cents: price.default(10_000),
    })
    .prefault({}),
  /** Each of these three is a way to be paid, and is off until it is filled in. */
  evm: z
    .strictObject({
      ...{ ...chainAccount, asset_name: z.string().min(1).optional(), asset_version: z.coerce.string().default("2") },
      ...{ facilitator_url: webUrl.optional(), facilitator_secret: z.string().min(1).optional() },
    })
    .prefault({}),
  tempo: z.strictObject(chainAccount).prefault({}),
  stripe: z
    .strictObject({
      secret: z.string().min(1).optional(),
      network_id: z.string().min(1).optional(),
      url: webUrl.optional(),
    })
    .prefault({}),
  /** With a URL, the server is one replica of a cluster's API, and runs no sandboxes itself. */
  database: z
    .strictObject({
      url: z
        .string()
        .regex(/^postgres(ql)?:\/\//, "must start with postgres://")
        .optional(),
      max_connections: z.int().min(4).max(1000).default(10),
    })
    .prefault({}),
  cluster: z
    .strictObject({
      /** Holds the files that `corral cluster secrets` makes for this role. */
      secrets_dir: absolutePath.default("/etc/corral/secrets"),
      /** Each `HOST:PORT`. Without any, they are the pods that `worker_selector` finds. */
      workers: z
        .array(z.string().regex(/^\S+:\d+$/))
        .max(10_000)
        .default([]),
      worker_selector: z.string().min(1).default("app.kubernetes.io/component=worker"),
      worker_port: z.int().min(0).max(65_535).default(7080),
      /** A worker's. Defaults to the host's name. */
      node: z.string().min(1).optional(),
      /** How long a worker that is told to stop waits for its sandboxes to be moved. */
      drain_ms: z.int().min(0).max(DAY_MS).default(240_000),
      /** How long a node may be out of reach before what is on it is given up. */
      lost_after_ms: z.int().min(1000).default(DAY_MS),
    })
    .prefault({}),
  s3: z
    .strictObject({
      url: webUrl.optional(),
      bucket: z.string().min(3).default("corral"),
      region: z.string().min(1).default("us-east-1"),
      access_key: z.string().min(1).optional(),
      secret: z.string().min(1).optional(),
      /** Keep the base image there too, for the nodes of a later release. */
      keep_assets: z.boolean().default(true),
    })
    .prefault({}),
  /** Defaults to `vault.key` in the home. */
  vault_key_path: absolutePath.optional(),
  webhook: z
    .strictObject({
      url: z.url({ protocol: /^https?$/ }).optional(),
      secret: z.string().min(16, "must have at least 16 characters").optional(),
      percents: z.array(z.coerce.number().min(1).max(100)).min(1).max(20).default([50, 80, 100]),
    })
    .prefault({}),
  prices: z
    .strictObject({
      create_cents: price.default(3),
      exec_cents: price.default(1),
      terminate_cents: price.default(1),
      vcpu_hour_cents: price.default(2.5),
      gib_hour_cents: price.default(0.75),
      storage_gib_month_cents: price.default(9),
      cpu_billing: z.enum(["used", "reserved"]).default("used"),
      idle_vcpus: z.number().min(0).max(1).default(0.06),
      gvisor_multiplier: multiplier,
      container_multiplier: multiplier,
      vm_multiplier: multiplier,
      /** A running session is billed for at least this much CPU. */
      floor_vcpus: z.number().min(0).max(1).default(0.05),
      /** How far ahead a session holds its worst case, and so how long it can run with the server dead. */
      slice_ms: z.int().min(1000).max(HOUR_MS).default(30_000),
    })
    .prefault({}),
});

export type Settings = z.infer<typeof ConfigSchema>;

export interface Config extends Settings {
  /** `CORRAL_HOME`, absolute. */
  home: string;
}

/** Builds the server's parts from the configuration. */
import { availableParallelism, totalmem } from "node:os";
import { join } from "node:path";
import type { Shape } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import { DEFAULT_SHAPE } from "../contract/limits.ts";
import type { Logger } from "../contract/logger.ts";
import { MIB, toMicros } from "../contract/units.ts";
import type { Context, Service } from "../gateway/context.ts";
import { Gateway } from "../gateway/gateway.ts";
import { pricesOf, staleWarning } from "../pricing/catalogue.ts";
import { localProvider } from "../providers/local.ts";
import type { Provider } from "../providers/provider.ts";
import { Worker } from "../worker/worker.ts";
import { loadCatalogue } from "./catalogue-file.ts";
import type { Config } from "./config-schema.ts";
import { openVault } from "./home-files.ts";
import { VAULT_KEY_FILE } from "./home-names.ts";
import { hostedServices } from "./hosted-services.ts";
import { findNetworkSettings } from "./network/index.ts";
import { setUpPayments } from "./payments.ts";
import { rootlessUid } from "./rootless.ts";
import { type Assets, findAssets } from "./setup/index.ts";
import { installRuncOnFirstUse } from "./setup/runc.ts";
import { vmSettings } from "./setup/vm.ts";
import { readShippedTemplates } from "./shipped-templates.ts";

export function startWorker(config: Config, assets: Assets, log: Logger): Promise<Worker> {
  const { home, cgroup_parent, pool, limits, images } = config;
  const uid = rootlessUid();
  return Worker.start({
    ...assets,
    ...findNetworkSettings(config, assets.images.base),
    home,
    assetsDir: config.assets_dir,
    installRunc: () => installRuncOnFirstUse(config, (line) => log.info({}, line)),
    vm: vmSettings(config),
    cgroupParent: cgroup_parent,
    rootless: uid === undefined ? undefined : { uid, acceptedUnenforced: limits.unenforced },
    pool: {
      size: pool.size,
      maxSize: pool.max_size ?? 4 * pool.size,
      memoryBytes: pool.memory_mib === undefined ? totalmem() / 10 : pool.memory_mib * MIB,
      rememberMs: pool.remember_ms,
    },
    toDiskAfterMs: config.sleep.to_disk_after_ms,
    maxSandboxes: limits.max_sandboxes,
    maxProcesses: limits.max_processes,
    minFreeMemoryMib: limits.min_free_memory_mib,
    minFreeDiskMib: limits.min_free_disk_mib,
    oci: {
      maxImageMib: images.max_image_mib,
      maxTotalMib: images.max_total_mib,
      authFile: images.auth_file,
      plainHttp: images.plain_http,
    },
    log,
  });
}

export function requireAssets(config: Config): Assets {
  const assets = findAssets(config);
  if (assets) return assets;
  throw new CorralError("not_set_up", "Set-up did not finish. Run `corral doctor` to see what is missing.");
}

export function maxShapeOf({ limits }: Config): Shape {
  return {
    vcpus: limits.max_vcpus ?? Math.max(availableParallelism(), DEFAULT_SHAPE.vcpus),
    memoryMib: limits.max_memory_mib ?? Math.max(Math.floor(totalmem() / MIB), DEFAULT_SHAPE.memoryMib),
    diskMib: limits.max_disk_mib,
  };
}

export function localProviderOf(config: Config, worker: Worker): Provider {
  const { max_lifetime_ms: maxLifetimeMs, max_retention_ms: maxRetentionMs } = config.limits;
  return localProvider(worker, { maxShape: maxShapeOf(config), maxLifetimeMs, maxRetentionMs });
}

function localService({ prices }: Config, provider: Provider): Service {
  return {
    provider,
    category: "compute",
    isOutside: false,
    prices: {
      createMicros: toMicros(prices.create_cents),
      execMicros: toMicros(prices.exec_cents),
      terminateMicros: toMicros(prices.terminate_cents),
      vcpuHourMicros: toMicros(prices.vcpu_hour_cents),
      gibHourMicros: toMicros(prices.gib_hour_cents),
      storageGibMonthMicros: toMicros(prices.storage_gib_month_cents),
      cpuBilling: prices.cpu_billing,
      idleVcpus: prices.idle_vcpus,
      multipliers: {
        gvisor: prices.gvisor_multiplier,
        container: prices.container_multiplier,
        vm: prices.vm_multiplier,
      },
      floorVcpus: prices.floor_vcpus,
      sliceMs: prices.slice_ms,
    },
  };
}

interface GatewayParts extends Pick<Context, "store" | "log" | "onCall" | "onRotation"> {
  /** Of the service `local`. */
  provider: Provider;
  /** Stands for what the shipped templates are built on. */
  foundation: unknown;
  /** Holds the vault's key and the installation's identity. */
  secretsDir: string;
}

export async function buildGateway(config: Config, parts: GatewayParts): Promise<Gateway> {
  const { store, log, onCall, onRotation, secretsDir } = parts;
  const { url, secret, percents } = config.webhook;
  const catalogue = loadCatalogue(config);
  const vault = openVault(config.vault_key_path ?? join(secretsDir, VAULT_KEY_FILE));
  const local = localService(config, parts.provider);
  const hosted = await hostedServices({ ...config, home: secretsDir }, { store, vault, log, flatPrices: local.prices });
  const services = new Map([["local", local], ...hosted]);
  const payments = setUpPayments(config, vault, [...services.keys()]);
  const gateway = new Gateway({
    ...{ store, log, catalogue, services, payments, nowMs: Date.now },
    vault,
    onCall,
    retention: config.retention,
    outsideLimitMicros: toMicros(config.limits.outside_monthly_cents),
    sleep: { autoSleepMs: config.sleep.after_ms, retentionMs: config.sleep.retention_ms },
    webhook: url && secret ? { url, secret, percents } : undefined,
    shipped: readShippedTemplates(parts.foundation),
    onRotation,
  });
  await gateway.useStoredLogins();
  await gateway.payments.start();
  // Now, so that missing packages stop the start rather than the first payer.
  if (payments.isSelling || payments.sellers.size > 0) await payments.rails();
  // An estimate warns of its own rows. These are the ones that keys are charged by.
  const charged = hosted.filter(([, { provider }]) => provider.hosting?.isConnected);
  const warning = staleWarning(
    Object.fromEntries(charged.map(([name]) => [name, pricesOf(catalogue, name)])),
    Date.now(),
  );
  if (warning) log.warn({}, warning);
  return gateway;
}

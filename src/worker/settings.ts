import type { Logger } from "../contract/logger.ts";

export interface WorkerSettings {
  /** Sandboxes' folders go under this one. */
  home: string;
  runscPath: string;
  keeperPath: string;
  guestDir: string;
  /** Each template's root filesystem. */
  images: Record<string, string>;
  cgroupParent: string;
  poolSize: number;
  maxSandboxes: number;
  maxProcesses: number;
  minFreeMemoryMib: number;
  minFreeDiskMib: number;
  log: Logger;
}

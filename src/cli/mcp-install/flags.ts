import type { JsonFlag } from "../flags.ts";

export const DEFAULT_MONTHLY_LIMIT_CENTS = 500;

export interface UninstallFlags extends JsonFlag {
  dryRun?: boolean;
}

export interface InstallFlags extends UninstallFlags {
  monthlyLimitCents?: number;
}

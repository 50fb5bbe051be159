import { z } from "zod";
import { cents, plainName, timestamp } from "./fields.ts";
import { Network } from "./network.ts";
import { Isolation } from "./sandboxes.ts";
import { secretName } from "./secrets.ts";

/** In a list of categories, services or secrets: every one, present and future. */
export const EVERY = "*";

export const keyName = plainName;

const names = z.array(z.union([z.literal(EVERY), keyName])).max(100);
const quota = z.int().min(0).nullable();

/** What a key may do. Null is no limit. */
export const KeyPolicy = z.strictObject({
  categories: names.describe("The kinds of service that it may buy, such as `compute`."),
  services: names,
  max_call_cents: cents.nullable().describe("The most that one call may cost, and the cap of each of its sessions."),
  daily_limit_cents: cents.nullable().describe("For each UTC day."),
  monthly_limit_cents: cents.nullable().describe("For each UTC month."),
  max_sandboxes: quota.describe("At once, paused ones included."),
  max_vcpus: quota.describe("Of its sandboxes together, as are memory and storage."),
  max_memory_mib: quota,
  max_storage_mib: quota.describe("Each sandbox's `disk_mib`, and snapshots, volumes, templates and images."),
  max_lifetime_ms: z.int().min(1000).nullable().describe("Of one sandbox, from its creation."),
  max_requests_per_minute: z.int().min(1).nullable(),
  isolation: Isolation.describe("The weakest that it may ask for: `container`, then `gvisor`, then `vm`."),
  network: Network.describe("The widest that it may ask for. Its deny rules are added to every sandbox's."),
  public_previews: z
    .enum(["auto", "allow", "deny"])
    .describe("Whether its sandboxes may have public ports. With `auto`, only if it may open the whole internet."),
  secrets: z.array(z.union([z.literal(EVERY), secretName])).max(1000),
  expires_at: z.iso.datetime({ offset: true }).nullable(),
});
export type KeyPolicy = z.infer<typeof KeyPolicy>;

export const NEW_KEY_POLICY: KeyPolicy = {
  ...{ categories: ["compute"], services: ["local"], isolation: "gvisor", network: "public", secrets: [] },
  ...{ max_call_cents: null, daily_limit_cents: null, monthly_limit_cents: 1000, max_requests_per_minute: 30_000 },
  ...{ max_sandboxes: null, max_vcpus: null, max_memory_mib: null, max_storage_mib: null, max_lifetime_ms: null },
  public_previews: "auto",
  expires_at: null,
};

export const CreateKeyRequest = z.strictObject({
  name: keyName,
  ...KeyPolicy.partial().shape,
  balance_cents: cents.optional().describe("Makes the key prepaid: it can spend no more than it has been given."),
});
export type CreateKeyRequest = z.infer<typeof CreateKeyRequest>;

export const UpdateKeyRequest = KeyPolicy.partial().extend({
  add_balance_cents: cents.optional().describe("Tops the balance up. A key that had none is prepaid from then on."),
});
export type UpdateKeyRequest = z.infer<typeof UpdateKeyRequest>;

export const Account = z
  .object({
    key_name: z.string(),
    owner: z.boolean(),
    state: z.enum(["active", "revoked", "expired"]),
    created_at: timestamp,
    month: z.string().describe("The UTC month that the totals are for, such as `2026-12`."),
    spent_cents: cents,
    held_cents: cents,
    spent_today_cents: cents,
    monthly_limit_cents: cents.nullable(),
    daily_limit_cents: cents.nullable(),
    balance_cents: cents.nullable().describe("What a prepaid key has left, less its holds."),
    remaining_cents: cents.nullable().describe("What can still be held under the tightest limit. Null with no limit."),
    policy: KeyPolicy,
  })
  .meta({ id: "Account" });
export type Account = z.infer<typeof Account>;

export const IssuedKey = Account.extend({ key: z.string().describe("Shown only this once.") }).meta({
  id: "IssuedKey",
});
export type IssuedKey = z.infer<typeof IssuedKey>;

export const KeyList = z.object({ keys: z.array(Account) });
export type KeyList = z.infer<typeof KeyList>;

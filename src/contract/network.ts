import { z } from "zod";
import { timestamp } from "./fields.ts";
import { parseRule, type Rule, RuleError } from "./rules.ts";

export const REGISTRY_PRESETS = ["npm", "pypi", "apt"] as const;
export const PRESETS = [...REGISTRY_PRESETS, "github"] as const;
export type Preset = (typeof PRESETS)[number];
export const isPreset = (text: string): text is Preset => PRESETS.some((preset) => preset === text);

/** A rule's text, checked and normalised. `check` throws a RuleError for a rule that has no place here. */
export function ruleText(check: (rule: Rule) => void = () => {}) {
  return z
    .string()
    .max(300)
    .transform((text, context) => {
      try {
        const rule = parseRule(text);
        check(rule);
        return rule.text;
      } catch (error) {
        if (!(error instanceof RuleError)) throw error;
        context.addIssue({ code: "custom", message: `${JSON.stringify(text)} ${error.message}` });
        return z.NEVER;
      }
    });
}

function checkPolicyRule(rule: Rule): void {
  if (rule.kind !== "name") return;
  if (rule.name === "none") throw new RuleError('cannot be in a list. Set the whole network to "none"');
  if (rule.ports && (rule.name === "public" || isPreset(rule.name))) {
    throw new RuleError("is a preset, and takes no port. For any host on a port, write *:443");
  }
}

function checkAllowRule(rule: Rule): void {
  checkPolicyRule(rule);
  if (rule.kind === "range" && rule.range[0].kind() === "ipv6") {
    throw new RuleError("is IPv6, which a sandbox cannot dial. Allow the host by its name");
  }
}

const RuleLists = z
  .strictObject({
    allow: z
      .array(ruleText(checkAllowRule))
      .max(1000)
      .optional()
      .describe("Names, `*.wildcards`, addresses and ranges, with optional ports; presets; `public`, the default."),
    deny: z.array(ruleText(checkPolicyRule)).max(1000).optional().describe("The same kinds. A deny rule always wins."),
  })
  .refine(({ allow, deny }) => allow || deny, "needs an allow list, a deny list or both");

export const Network = z.union([z.enum(["none", "public"]), RuleLists], {
  error: 'must be "none", "public" or {"allow": [...], "deny": [...]}',
});
export type Network = z.infer<typeof Network>;

export function listsOf(network: Network): { allow: string[]; deny: string[] } {
  if (typeof network === "string") return { allow: network === "public" ? [network] : [], deny: [] };
  return { allow: network.allow ?? ["public"], deny: network.deny ?? [] };
}

/** A secret as the gate holds it for one sandbox. */
export interface Grant {
  name: string;
  placeholder: string;
  value: string;
  hosts: string[];
}

/** A header rule as the gate holds it. */
export interface Injection {
  name: string;
  host: string;
  /** In place of any that the guest sends under these names, which are in lower case. */
  headers: [name: string, value: string][];
  /** What is masked in replies. */
  hidden: string[];
}

/** What the gate intercepts a host's TLS for. */
export type Addition = Grant | Injection;

/** All that a sandbox may do with the outside. */
export interface Egress {
  network: Network;
  grants: Grant[];
  /** The first that covers a host holds. */
  injections?: Injection[];
}

export const Verdict = z.enum(["allowed", "refused", "failed"]);
export type Verdict = z.infer<typeof Verdict>;

export const Refusal = z
  .object({
    host: z.string(),
    port: z.int().nullable().describe("Null for a name that was refused at its lookup."),
    rule: z.string().describe("The rule that decided: one of the policy's own, or a reason such as `not-allowed`."),
    message: z.string().nullable().describe("Why it was refused or failed, and what to do."),
  })
  .meta({ id: "Refusal" });
export type Refusal = z.infer<typeof Refusal>;

export const Connection = Refusal.extend({
  connection_id: z.string(),
  started_at: timestamp,
  duration_ms: z.int().describe("So far, if it is still open."),
  address: z.string().nullable().describe("What the gate dialled. Null if nothing, or only a proxy."),
  verdict: Verdict.describe("`failed` was allowed, but the host could not be reached."),
  count: z.int().describe("How many alike connections the entry stands for."),
  sent_bytes: z.int(),
  received_bytes: z.int(),
  secrets: z.array(z.string()).describe("The names of those that were sent on it."),
}).meta({ id: "Connection" });
export type Connection = z.infer<typeof Connection>;

export const ConnectionList = z.object({ connections: z.array(Connection), next_cursor: z.string().nullable() });
export type ConnectionList = z.infer<typeof ConnectionList>;

/** A new or changed entry of a sandbox's audit. */
export type ConnectionReport = Connection & { sandbox_id: string };

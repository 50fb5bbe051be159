/** What one sandbox's caller allows. Pure. The operator's own limits are in guard.ts. */
import { isPreset, listsOf, type Network, type Preset } from "../contract/network.ts";
import { type Address, covers, parseRule, type Rule } from "../contract/rules.ts";
import { Refused, refuse } from "./refusals.ts";

/** Where the guest asked to go: a name that it looked up, or an address that it dialled. */
export interface Target {
  host: string | Address;
  port: number;
}

export type PresetRules = Record<Preset, string[]>;

/** Each rule goes by the entry that it came from. */
function expand(entries: string[], presets: PresetRules): Rule[] {
  return entries.flatMap((entry) => {
    const texts = isPreset(entry) ? presets[entry] : [entry === "public" ? "*" : entry];
    return texts.map((text) => ({ ...parseRule(text), text: entry }));
  });
}

export class Policy {
  readonly #allow: Rule[];
  readonly #deny: Rule[];
  readonly isNone: boolean;

  constructor(network: Network, presets: PresetRules) {
    const { allow, deny } = listsOf(network);
    this.isNone = network === "none";
    this.#allow = expand(allow, presets);
    this.#deny = expand(deny, presets);
  }

  get deniesAddresses(): boolean {
    return this.#deny.some((rule) => rule.kind === "range");
  }

  /** The rule that allows it, or the refusal. With no port, whether the name may be looked up. */
  judge(host: string | Address, port?: number): string | Refused {
    if (this.isNone) return refuse.none();
    return this.denial(host, port) ?? this.#allow.find((rule) => covers(rule, host, port))?.text ?? refuse.notAllowed();
  }

  /** Deny rules also apply to the address behind a name, and to the name that TLS gives for an address. */
  denial(host: string | Address, port: number | undefined): Refused | undefined {
    const rule = this.#deny.find((deny) => (port !== undefined || !deny.ports) && covers(deny, host, port));
    return rule && refuse.denied(rule.text);
  }

  /** Throws the refusal. */
  require({ host, port }: Target): string {
    const judgement = this.judge(host, port);
    if (judgement instanceof Refused) throw judgement;
    return judgement;
  }
}

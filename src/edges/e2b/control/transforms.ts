/** E2B's `network.rules` as Corral's header rules. */
import { z } from "zod";
import { CorralError } from "../../../contract/errors.ts";
import {
  HEADER_RULE_LIMITS,
  type HeaderPart,
  type HeaderRule,
  headerHost,
  headerName,
  headerValue,
  keySecretName,
} from "../../../contract/header-rules.ts";
import { parse } from "../errors.ts";

const HIDDEN = "[hidden]";
const REFERENCE = /\$\{e2b\.secrets\.([^{}]*)\}/;
const ONLY_A_REFERENCE = new RegExp(`^((bearer|basic|token) )?${REFERENCE.source}$`, "i");

const value = headerValue
  .refine((text) => text !== HIDDEN, "is what a sandbox's info shows in place of a value. Give the value itself")
  .refine(
    (text) => !text.split(REFERENCE).some((piece) => piece.includes("${e2b.")),
    `is not supported. Of E2B's placeholders, only \${e2b.secrets.NAME} is filled in`,
  );
const Transform = z.strictObject({ headers: z.record(z.string(), value).nullish() });

export const Transforms = z
  .record(z.string(), z.array(z.strictObject({ transform: Transform.nullish() })))
  .refine(
    (hosts) => Object.keys(hosts).length <= HEADER_RULE_LIMITS.hosts,
    `at most ${HEADER_RULE_LIMITS.hosts} hosts`,
  );
export type Transforms = z.infer<typeof Transforms>;

const partsOf = (text: string): HeaderPart[] =>
  text
    .split(REFERENCE)
    .map((piece, at) => (at % 2 ? { secret: parse(keySecretName, piece, "a rule's secret") } : piece));

/** Of two values for one host and one header, the later holds. */
export function headerRulesFor(transforms: Transforms): HeaderRule[] {
  const byHost = new Map<string, Map<string, HeaderPart[]>>();
  for (const [written, rules] of Object.entries(transforms)) {
    const host = parse(headerHost, written, "rules");
    const headers = byHost.get(host) ?? new Map<string, HeaderPart[]>();
    for (const [name, text] of rules.flatMap(({ transform }) => Object.entries(transform?.headers ?? {}))) {
      headers.set(parse(headerName, name, `the header ${JSON.stringify(name.slice(0, 60))}`), partsOf(text));
    }
    const length = JSON.stringify([...headers]).length;
    if (headers.size > HEADER_RULE_LIMITS.headers || length > 2 * HEADER_RULE_LIMITS.valueLength) {
      const message = `A host's rules may set ${HEADER_RULE_LIMITS.headers} headers, of 16 KiB together. Set fewer for ${host}.`;
      throw new CorralError("invalid_request", message);
    }
    byHost.set(host, headers);
  }
  return [...byHost].map(([host, headers]) => ({ host, headers: [...headers] }));
}

const mapValues = <From, To>(record: Record<string, From>, change: (value: From) => To) =>
  Object.fromEntries(Object.entries(record).map(([name, each]) => [name, change(each)]));

/** For a sandbox's info. Any text of the caller's may be a credential. */
export function shownTransforms(transforms: Transforms): Transforms {
  const shown = (text: string) => (ONLY_A_REFERENCE.test(text) ? text : HIDDEN);
  return mapValues(transforms, (rules) =>
    rules.map(({ transform }) =>
      transform ? { transform: { headers: mapValues(transform.headers ?? {}, shown) } } : {},
    ),
  );
}

import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { distance } from "fastest-levenshtein";
import { z } from "zod";
import { CorralError } from "../contract/errors.ts";
import { DEFAULT_HOME_NAME } from "../contract/local.ts";
import { readConfigFile } from "./config-file.ts";
import { type Config, ConfigSchema } from "./config-schema.ts";
import { withoutCredentials } from "./setup/steps.ts";

function unwrap(schema: z.core.$ZodType): z.core.$ZodType {
  const wrapped = schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault || schema instanceof z.ZodOptional;
  return wrapped ? unwrap(schema.unwrap()) : schema;
}

function leavesOf(object: z.ZodObject, prefix = ""): [string, z.core.$ZodType][] {
  return Object.entries(object.shape).flatMap(([name, field]): [string, z.core.$ZodType][] => {
    const schema = unwrap(field);
    return schema instanceof z.ZodObject ? leavesOf(schema, `${prefix}${name}.`) : [[prefix + name, schema]];
  });
}

const SCHEMAS = new Map(leavesOf(ConfigSchema));

/** Every setting, dotted as in `pool.size`. */
export const CONFIG_KEYS = [...SCHEMAS.keys()];

export function variableFor(key: string): string {
  return `CORRAL_${key.replaceAll(".", "_").toUpperCase()}`;
}

/** A key in the wrong section is as likely as a misspelt one, so the last part alone may match too. */
function nearestKey(key: string): string | undefined {
  const lastPart = (dotted: string) => dotted.slice(dotted.lastIndexOf(".") + 1);
  const cost = (known: string) => {
    if (known.startsWith(`${key}.`)) return 0;
    const name = lastPart(key);
    const unitLeftOff = name.length > 2 && lastPart(known).startsWith(name);
    return Math.min(distance(key, known), unitLeftOff ? 2 : distance(name, lastPart(known)) + 1);
  };
  const [best] = CONFIG_KEYS.toSorted((a, b) => cost(a) - cost(b));
  return best && cost(best) <= Math.max(2, key.length / 3) ? best : undefined;
}

function unknownKeyError(place: string, key: string): CorralError {
  const nearest = nearestKey(key);
  const [section, name] = nearest?.split(".") ?? [];
  const where = name ? `${name} under [${section}]` : `${section}, above the first [section]`;
  const fix = nearest ? `Did you mean ${where}?` : "Remove it; docs/configuration.md lists the settings.";
  return new CorralError("invalid_config", `${place}: there is no setting ${JSON.stringify(key.slice(0, 80))}. ${fix}`);
}

/** Variables are always text, and people quote numbers in files too. */
function coerce(value: unknown, schema: z.core.$ZodType): unknown {
  if (typeof value !== "string") return value;
  const text = value.trim();
  if (schema instanceof z.ZodArray) return text.split(/[\s,]+/).filter(Boolean);
  if (schema instanceof z.ZodEnum) return text.toLowerCase();
  if (schema instanceof z.ZodBoolean) return z.stringbool().safeParse(text).data ?? text;
  return schema instanceof z.ZodNumber && /^[+-]?(\d+(_\d+)*(\.\d*)?|\.\d+)$/.test(text)
    ? Number(text.replaceAll("_", ""))
    : text;
}

function requirementOf(issue: z.core.$ZodIssue | undefined, schema: z.core.$ZodType): string {
  if (schema instanceof z.ZodEnum) return `must be one of ${schema.options.join(", ")}`;
  if (schema instanceof z.ZodBoolean) return "must be true or false";
  if (schema instanceof z.ZodURL) return "must be a URL, such as http://example.com:8080";
  if (schema instanceof z.ZodArray) {
    return issue?.code === "custom"
      ? `its entry ${Number(issue.path[0]) + 1}, ${issue.message}`
      : `must be a list of ${unwrap(schema.element) instanceof z.ZodNumber ? "numbers from 1 to 100" : "texts"}`;
  }
  if (schema instanceof z.ZodNumber) {
    const { minValue, maxValue } = schema;
    const bounded = maxValue !== null && maxValue < Number.MAX_SAFE_INTEGER;
    const range = bounded ? `from ${minValue} to ${maxValue}` : `of at least ${minValue}`;
    return `must be a ${schema.format === "safeint" ? "whole " : ""}number ${range}`;
  }
  return issue?.message.startsWith("must") ? issue.message : "must be text in quotes, and not empty";
}

function check(place: string, key: string, value: unknown): unknown {
  const schema = SCHEMAS.get(key);
  if (!schema) throw unknownKeyError(place, key);
  const result = z.safeParse(schema, coerce(value, schema));
  if (result.success) return result.data;
  const shown =
    key.endsWith("secret") || key === "database.url"
      ? "set"
      : withoutCredentials(typeof value === "number" ? String(value) : JSON.stringify(value)).slice(0, 80);
  const requirement = requirementOf(result.error.issues[0], schema);
  throw new CorralError("invalid_config", `${place}: ${key} is ${shown}, but ${requirement}. Change or remove it.`);
}

function nest(values: Map<string, unknown>): Record<string, unknown> {
  const settings: Record<string, unknown> = {};
  for (const [key, value] of values) {
    const [first = key, second] = key.split(".");
    settings[first] = second ? { ...(settings[first] as object | undefined), [second]: value } : value;
  }
  return settings;
}

/** The defaults, under `config.toml` in `CORRAL_HOME`, under the environment, under `overrides`. */
export function loadConfig(overrides: { port?: number; host?: string; home?: string } = {}): Config {
  const home = resolve(overrides.home || process.env.CORRAL_HOME || join(homedir(), DEFAULT_HOME_NAME));
  const values = new Map<string, unknown>();
  const set = (place: string, key: string, value: unknown) => values.set(key, check(place, key, value));
  for (const { place, key, value } of readConfigFile(join(home, "config.toml"))) set(place, key, value);
  for (const key of CONFIG_KEYS) {
    const value = process.env[variableFor(key)];
    if (value?.trim()) set(variableFor(key), key, value);
  }
  for (const key of ["port", "host"] as const) {
    if (overrides[key] !== undefined) set(`--${key}`, key, overrides[key]);
  }
  if (values.has("webhook.url") && !values.has("webhook.secret")) {
    throw new CorralError(
      "invalid_config",
      "webhook.url needs a webhook.secret to sign with. Set one of 16 characters or more.",
    );
  }
  if (values.has("tls.cert_file") !== values.has("tls.key_file")) {
    throw new CorralError(
      "invalid_config",
      "TLS needs both tls.cert_file and tls.key_file. Set the other, or neither.",
    );
  }
  const settings = ConfigSchema.parse(nest(values));
  if (settings.port !== 0 && settings.previews.port === settings.port) {
    const message = `previews.port and port are both ${settings.port}. Guests' pages may not share the API's: change one.`;
    throw new CorralError("invalid_config", message);
  }
  return { ...settings, home };
}

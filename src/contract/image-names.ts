/** Names of OCI images, as Docker reads them. */
import { CorralError } from "./errors.ts";

export const DOCKER_HUB = "docker.io";

const REGISTRY = /^[a-z0-9][a-z0-9.-]*(:\d{1,5})?$/;
const PATH_PART = /^[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*$/;
const NAME = /^([^@]+?)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?$/;

export interface ImageName {
  registry: string;
  repository: string;
  /** A digest, or else a tag. */
  version: string;
  /** Its one full spelling. */
  text: string;
}

function tryParse(written: string): ImageName | undefined {
  const [, path = "", tag = "latest", digest] = NAME.exec(written) ?? [];
  const [first = "", ...rest] = path.split("/");
  const hasRegistry = rest.length > 0 && /[.:]|^localhost$/.test(first);
  const registry = hasRegistry && first !== "index.docker.io" ? first.toLowerCase() : DOCKER_HUB;
  const parts = hasRegistry ? rest : [first, ...rest];
  if (registry === DOCKER_HUB && parts.length === 1) parts.unshift("library");
  const isHost = REGISTRY.test(registry) && URL.canParse(`https://${registry}`);
  if (!isHost || !parts.every((part) => PATH_PART.test(part))) return undefined;
  const repository = parts.join("/");
  const text = `${registry}/${repository}${digest ? `@${digest}` : `:${tag}`}`;
  return { registry, repository, version: digest ?? tag, text };
}

export function parseImageName(written: string): ImageName {
  const name = tryParse(written);
  if (name) return name;
  const example = "python:3.12, example.com/team/app:1 or example.com/team/app@sha256:DIGEST";
  throw new CorralError("invalid_request", `That is not an image's name. Write one in lower case, like ${example}.`);
}

/** A sandbox on an image has the image's full name as its template. */
export const isImageName = (template: string): boolean => tryParse(template)?.text === template;

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../cli/support.ts";

export interface Example {
  /** `page:line` */
  place: string;
  language: "sh" | "ts";
  code: string;
  /** Why it cannot run here, from `skip="..."` in its info string. */
  skip?: string;
  /** From a `text output` block that follows it. */
  output?: string;
}

const FENCE = /^( *)(`{3,})(\S*)(.*)\n([\s\S]*?)^\1\2$/gm;
const LANGUAGES: Record<string, Example["language"]> = { sh: "sh", bash: "sh", ts: "ts", typescript: "ts" };

export function examplesIn(page: string, markdown: string): Example[] {
  const examples: Example[] = [];
  let previous: Example | undefined;
  for (const match of markdown.matchAll(FENCE)) {
    const [, indent, , tag = "", info = "", body = ""] = match;
    const place = `${page}:${markdown.slice(0, match.index).split("\n").length}`;
    const code = body.replace(new RegExp(`^${indent}`, "gm"), "");
    if (tag === "text" && info.trim() === "output") {
      if (!previous) throw new Error(`${place}: this output follows no example.`);
      previous.output = code;
    }
    const language = LANGUAGES[tag];
    const skip = /\bskip="([^"]+)"/.exec(info)?.[1];
    if (language && info.trim() && !skip) throw new Error(`${place}: the only marker is skip="a reason".`);
    previous = language && { place, language, code, skip };
    if (previous) examples.push(previous);
  }
  return examples;
}

export function allExamples(): Example[] {
  const pages = ["README.md", ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`)];
  return pages
    .filter((page) => page.endsWith(".md") && existsSync(join(ROOT, page)))
    .flatMap((page) => examplesIn(page, readFileSync(join(ROOT, page), "utf8")));
}

/** Editing MCP clients' files in memory, and finding them. */
import fc from "fast-check";
import { stringify } from "smol-toml";
import { describe, expect, test } from "vitest";
import { knownClients, namedClients } from "../../src/cli/mcp-install/clients.ts";
import { ClientDocument } from "../../src/cli/mcp-install/document.ts";

type Kind = "json" | "toml";
const ENTRY = {
  command: 'C:\\Zoë\'s "node"\x7f',
  args: ["/😀/bin/corral", "mcp"],
  env: { CORRAL_API_KEY: "corral_1" },
};
const SEEDED = { seed: 20_261_225, numRuns: 400 };

const open = (syntax: Kind, content: string | Buffer) =>
  new ClientDocument({ syntax, section: "servers" }, Buffer.from(content));

const ENCODINGS: ((text: string) => Buffer)[] = [
  (text) => Buffer.from(text),
  (text) => Buffer.from(`\ufeff${text}`),
  (text) => Buffer.from(`\ufeff${text}`, "utf16le"),
  (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16(),
];

function isOneInsertion(before: Buffer, after: Buffer): boolean {
  const differsAt = before.findIndex((byte, index) => byte !== after[index]);
  return differsAt === -1 || before.subarray(differsAt).equals(after.subarray(differsAt - before.length));
}

function expectRoundTrip(kind: Kind, original: Buffer): void {
  const { bytes, scaffold } = open(kind, original).add(ENTRY);
  expect(open(kind, bytes).entry).toEqual(ENTRY);
  expect(isOneInsertion(original, bytes)).toBe(true);
  const updated = open(kind, bytes).update([{ path: ["env", "CORRAL_API_KEY"], value: "corral_22" }]);
  expect(open(kind, updated).entry).toEqual({ ...ENTRY, env: { CORRAL_API_KEY: "corral_22" } });
  expect(open(kind, updated).remove(scaffold).toString("latin1")).toBe(original.toString("latin1"));
  expect(open(kind, open(kind, updated).remove()).entry).toBeUndefined();
}

describe("adding and then removing gives back the same bytes", () => {
  test.each<[Kind, string]>([
    ["json", ""],
    ["json", " \n"],
    ["json", "// only a comment"],
    ["json", "{}"],
    ["json", "{\n}\n"],
    ["json", '{"servers":{}}'],
    ["json", '{\n\t"servers": { // mine\n\t\t"a": {},\n\t},\n}'],
    ["json", '{\n  "servers": {\n    // "corral": {}\n  }\n}\n'],
    ["json", '{"n":1e999,"big":12345678901234567890,"__proto__":{},"projects":{"servers":{"corral":1}}}'],
    ["toml", ""],
    ["toml", "\n"],
    ["toml", "# only a comment"],
    ["toml", "servers = {}\n"],
    ["toml", 'servers = { a = { command = "}" } } # mine\n'],
    ["toml", 'servers.a.command = "a"\n[other]\nbig = 9223372036854775807\nat = 1979-05-27 07:32:00Z\n'],
    ["toml", '[servers]\na = { command = "a" }\n\n[servers.corral-2.env]\nA = "1"\n\n[[list]]\n'],
    ["toml", 'a = """\n[servers.corral]\n\\"""""\nb = \'\'\'\n[servers.corral]\\\'\'\'\n"servers.corral" = 1'],
  ])("%s %j", (kind, text) => {
    for (const encode of ENCODINGS) {
      for (const eol of ["\n", "\r\n"]) expectRoundTrip(kind, encode(text.replaceAll("\n", eol)));
    }
  });

  const saved = (kind: Kind, texts: fc.Arbitrary<string>) =>
    fc.property(texts, fc.constantFrom("\n", "\r\n"), fc.constantFrom(...ENCODINGS), (text, eol, encode) =>
      expectRoundTrip(kind, encode(text.replaceAll("\n", eol))),
    );
  const joined = (...parts: fc.Arbitrary<string>[]) => fc.tuple(...parts).map((texts) => texts.join(""));
  const is = fc.constantFrom<string>;

  test("for any JSON, however it is spaced", () => {
    const piece = is(" ", "\t", "\n", "\n  ", '// "corral": {,\n', "/* }, é */", "/* a\n // b */");
    const gap = fc.array(piece, { maxLength: 3 }).map((pieces) => pieces.join(""));
    const property = (name: string, value: fc.Arbitrary<string>) =>
      joined(gap, is(`"${name}"`), gap, is(":"), gap, value, gap);
    const object = (properties: fc.Arbitrary<string>[]) =>
      fc
        .tuple(
          fc.tuple(...properties).chain((all) => fc.shuffledSubarray(all)),
          fc.boolean(),
          gap,
        )
        .map(([some, comma, last]) => `{${some.join(",")}${comma && some.length > 0 ? "," : ""}${last}}`);
    const value = fc.json({ maxDepth: 2 });
    const servers = object([property("a", value), property("Corral", value)]);
    const root = object([property("servers", servers), property("corral", value), property("z", value)]);
    fc.assert(saved("json", joined(gap, fc.oneof({ arbitrary: root, weight: 9 }, is("")), gap)), SEEDED);
  });

  test("for any TOML, however its servers are written", () => {
    const gap = is("", "\n", "\n\n", "  ", "# [servers.corral]\n", "\t# it's \"é\n");
    const value = fc.oneof(
      fc
        .string({ unit: is("a", '"', "'", "\\", "#", "]", "\n", "é") })
        .map((text) => stringify({ v: text }).slice(4, -1)),
      is('"""\n[servers.corral]\n"""', "'''a'\n'''''", "[ # ]\n 1, [2],\n]", "{ a.'b' = [{}] }", "07:32:00", "nan"),
    );
    const line = (start: string) => joined(gap, is(start), value, is("\n", " # c\n"));
    const servers = fc.oneof(
      is(""),
      line("servers . 'a'.x="),
      joined(is("servers={ a = "), value, is("}\n", " }\n")),
      joined(is("[servers]\n", '[ "servers".a ] # ]\n', "[[servers.a.list]]\n"), line("corral-2 = ")),
    );
    const text = joined(line("top = "), servers, is("", "[other]\n"), gap);
    fc.assert(
      saved(
        "toml",
        fc.oneof(
          text,
          text.map((whole) => whole.trimEnd()),
        ),
      ),
      SEEDED,
    );
  });
});

test("a new entry follows the file's indentation and line breaks", () => {
  const { bytes } = open("json", '{\r\n\t"servers": { // mine\r\n\t\t"a": 1\r\n\t}\r\n}').add({ b: 2 });
  expect(String(bytes)).toBe(
    '{\r\n\t"servers": { // mine\r\n\t\t"corral": {\r\n\t\t\t"b": 2\r\n\t\t},\r\n\t\t"a": 1\r\n\t}\r\n}',
  );
});

test.each<[Kind, string, string]>([
  ["json", '{"servers":{"a":1,"corral":{}}}', '{"servers":{"a":1}}'],
  ["json", '{"servers":{\n "a":1, // a\n "corral":{}\n}}', '{"servers":{\n "a":1 // a\n}}'],
  ["json", '{"servers":{// a\n"corral":{},"b":2}}', '{"servers":{// a\n"b":2}}'],
  ["json", '{"servers":{"corral":{}/* kept */}}', '{"servers":{/* kept */}}'],
  ["toml", "[servers.corral]\na = [\n1]\n# b's\n[b]\n[servers.'corral'.env]\nA = 1\n", "# b's\n[b]\n"],
  ["toml", "[servers]\ncorral.a = 1\nb = 2\ncorral.env = { A = 1 }\n", "[servers]\nb = 2\n"],
  ["toml", "servers.corral = { a = 1 }\nb = 2\n", "b = 2\n"],
  ["toml", "servers = { corral.a = 1, b = 2, corral.c = 3 }", "servers = { b = 2 }"],
])("an entry that was moved or rewritten is still removed: %s %j", (kind, text, left) => {
  expect(String(open(kind, text).remove({ section: true, root: true }))).toBe(left);
});

test.each<[Kind, string | Buffer, string]>([
  ["json", '{\n "token": "s3cret" "b": 1}', "line 2, column 20 (comma expected)"],
  ["json", "{“s3cret”: 1}", "line 1, column 2"],
  ["json", '{"servers": {}} s3cret', "not valid JSON"],
  ["json", "[]", "not a JSON object"],
  ["json", '{"servers": null}', "servers by name"],
  ["json", '{"servers": {},\n"servers": {}}', '"servers" appears again at line 2'],
  ["json", '{"servers": {"corral": 1, "corral": 2}}', '"corral" appears again'],
  ["json", Buffer.from("{}\n// s3cret caf\xe9", "latin1"), "not UTF-8 text at line 2"],
  ["json", Buffer.alloc(8), "not UTF-8 text"],
  ["toml", "a = 1\ntoken = s3cret", "not valid TOML at line 2"],
  ["toml", "[[servers]]", "servers by name"],
])("%s that is unusable is refused without being quoted: %#", (kind, content, reason) => {
  expect(() => open(kind, content)).toThrow(reason);
  expect(() => open(kind, content)).not.toThrow("s3cret");
});

test("each system has its own paths", () => {
  const paths = (platform: NodeJS.Platform, home: string, env = {}) =>
    knownClients({ platform, home, env }).map(({ path }) => path);
  expect(paths("linux", "/h", { XDG_CONFIG_HOME: "/x", CODEX_HOME: "/c", CLAUDE_CONFIG_DIR: "/d" })).toEqual([
    "/d/.claude.json",
    "/x/Claude/claude_desktop_config.json",
    "/h/.cursor/mcp.json",
    "/c/config.toml",
    "/x/Code/User/mcp.json",
  ]);
  expect(paths("linux", "/h", { XDG_CONFIG_HOME: "relative" })).toContain("/h/.config/Code/User/mcp.json");
  expect(paths("darwin", "/h")).toContain("/h/Library/Application Support/Claude/claude_desktop_config.json");
  expect(paths("win32", "C:\\h", { APPDATA: "D:\\r" })).toEqual([
    "C:\\h\\.claude.json",
    "D:\\r\\Claude\\claude_desktop_config.json",
    "C:\\h\\.cursor\\mcp.json",
    "C:\\h\\.codex\\config.toml",
    "D:\\r\\Code\\User\\mcp.json",
  ]);
});

test("clients are named as people type them", () => {
  const clients = knownClients({ platform: "linux", home: "/h", env: {} });
  const names = namedClients(["VS Code", "claude_code,cursor,", "vscode"], clients).map(({ name }) => name);
  expect(names).toEqual(["vscode", "claude-code", "cursor"]);
  expect(() => namedClients(["claude"], clients)).toThrow("Choose from: claude-code, claude-desktop");
});

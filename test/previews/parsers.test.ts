import fc from "fast-check";
import { expect, test } from "vitest";
import { takeLinkTokens, withoutOurCookies } from "../../src/edges/preview/credentials.ts";
import { replyHeaders } from "../../src/edges/preview/headers.ts";
import { targetInHost } from "../../src/edges/preview/target.ts";
import { ConfigSchema } from "../../src/server/config-schema.ts";
import { cases } from "../support/cases.ts";

const seeded = cases(20270117, 2000);
const site = new URL("https://preview.example.com");
const pieces = (...choices: string[]) => fc.array(fc.constantFrom(...choices)).map((chosen) => chosen.join(""));

test("a host names a sandbox only directly under localhost or the server's domain", () => {
  const originOf = (host) => targetInHost(host, site)?.origin.origin;
  expect(originOf("80-S1.Preview.Example.com:443")).toBe("https://80-s1.preview.example.com");
  expect(originOf("80-s1.localhost:9")).toBe("http://80-s1.localhost:9");
  const label = pieces("0", "8", "65536", "-", "s1", ".", "@");
  const domain = fc.constantFrom(".localhost", ".preview.example.com", ".example.com", "");
  const property = fc.property(
    fc.oneof(label, fc.constant("8-s1")),
    domain,
    pieces(":", "9", "99999", ".", ".test", "/"),
    (...parts) => {
      const target = targetInHost(parts.join(""), site);
      if (!target) return;
      expect(target.port).toSatisfy((port) => port >= 1 && port <= 65_535);
      const label = `${target.port}-${target.sandboxId}`;
      expect([`${label}.localhost`, `${label}.${site.host}`]).toContain(target.origin.hostname.replace(/\.$/, ""));
    },
  );
  fc.assert(property, seeded);
});

test("a token is taken out of any query or cookies, and the rest stays as it was", () => {
  const part = fc.array(pieces("a", "=", "%2", "+", "?", "corral", "é").filter(Boolean), { maxLength: 3 });
  const property = fc.property(part, part, (before, after) => {
    const rest = [...before, ...after];
    expect(takeLinkTokens(`/p?${[...before, "corral_token=T", ...after].join("&")}`)).toEqual({
      path: rest.length > 0 ? `/p?${rest.join("&")}` : "/p",
      tokens: ["T"],
    });
    expect(withoutOurCookies([...before, "__Host-corral-preview=T", ...after].join("; "))).toBe(rest.join("; "));
  });
  fc.assert(property, seeded);
});

const passed = (name, value) => replyHeaders([name, value], { origin: site }, ["http://localhost:80"])[0]?.[1];

test("no cookie keeps a domain", () => {
  const property = fc.property(pieces("a=b", ";", " ", "\t", "Domain", "domain=", "=", "example.com"), (cookie) => {
    const names = passed("Set-Cookie", cookie)
      .split(";")
      .slice(1)
      .map((part) => part.split("=")[0].trim().toLowerCase());
    expect(names).not.toContain("domain");
  });
  fc.assert(property, seeded);
});

test("a redirect that is rewritten stays on the preview's origin", () => {
  expect(passed("Location", "http://localhost:80?a")).toBe("/?a");
  const property = fc.property(pieces("/", "\\", "\t", "?", "#", "0", "@", "example.org"), (rest) => {
    const location = passed("Location", `http://localhost:80${rest}`);
    if (location !== `http://localhost:80${rest}`) expect(new URL(location, site).origin).toBe(site.origin);
  });
  fc.assert(property, seeded);
});

test("previews.url must be a domain that names can be put under", () => {
  const accepts = (url) => ConfigSchema.safeParse({ previews: { url } }).success;
  expect(["https://Preview.example.com/", "http://localhost:8080"].every(accepts)).toBe(true);
  const bad = ["example.com", "https://*.example.com", "http://127.0.0.1", "https://example.com/p", "http://a.b:99999"];
  expect(bad.filter(accepts)).toEqual([]);
});

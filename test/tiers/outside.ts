import { request } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { audit, get, PUBLIC, refusedBy, setNetwork } from "../gate/lab.ts";
import { until } from "../support/server.ts";
import type { Cases } from "./suite.ts";

async function withNetwork(box, network) {
  await setNetwork(box, network);
  onTestFinished(async () => void (await setNetwork(box, "none")));
}

export const network: Cases = {
  async "nothing leaves by default, and the same decoy is reached once it is allowed"({ box, lab }) {
    const web = await lab.http();
    const { refused } = await box.exec(`curl -sS http://a.lab.test http://${PUBLIC}`, { user: "root" });
    expect(refused.map(({ host, rule }) => `${host} ${rule}`).sort()).toEqual([`${PUBLIC} none`, "a.lab.test none"]);
    expect([web.seen, lab.dns.asked]).toEqual([[], []]);
    await withNetwork(box, "public");
    expect(await get(box, "http://a.lab.test")).toBe("hello from a.lab.test");
    expect(web.seen).toEqual([PUBLIC]);
  },

  async "a list allows only its names, over TLS too, and each is audited"({ box, lab }) {
    const web = await lab.https();
    await withNetwork(box, { allow: ["b.lab.test"] });
    expect(await refusedBy(box, "https://c.lab.test")).toBe("not-allowed");
    expect(web.seen).toEqual([]);
    expect(await get(box, "https://b.lab.test")).toBe("hello from b.lab.test");
    expect(await audit(box)).toContainEqual(expect.objectContaining({ host: "b.lab.test", verdict: "allowed" }));
  },

  async "the server itself is out of reach"({ box, lab }) {
    await withNetwork(box, "public");
    const { port } = new URL(lab.server.url);
    for (const host of ["127.0.0.1", "100.64.0.1"]) {
      const { stdout } = await box.exec(`curl -s --max-time 20 http://${host}:${port}/api/v1/health; echo " $?"`);
      expect(stdout, host).toMatch(/^ (7|52|55|56)\n$|refused/);
    }
  },

  async "a server on the guest's localhost is reached through a preview"({ api, box, lab, patienceMs }) {
    const process = await box.start("echo served > page; exec python3 -m http.server -b 127.0.0.1 8000");
    onTestFinished(async () => void (await api.ok("POST", `${process}/signal`, { signal: "KILL" })));
    const { url, headers } = await api.ok("GET", `${box.path}/preview?port=8000`);
    const { host, port } = new URL(url);
    const { hostname } = new URL(lab.server.url);
    const fetchPage = () =>
      new Promise((resolve, reject) => {
        const options = { host: hostname, port, path: "/page", headers: { host, ...headers } };
        request(options, (response) => resolve(text(response)))
          .on("error", reject)
          .end();
      });
    await until(async () => (await fetchPage()) === "served\n", "the page", patienceMs);
  },
};

export const secrets: Cases = {
  async "the value goes to its host, and never into the guest"({ box, lab }) {
    const sent = [];
    await lab.https(({ headers }, response) => {
      sent.push(`${headers.host} ${headers.authorization}`);
      response.end(headers.authorization);
    });
    await withNetwork(box, "public");
    const placeholder = await box.sh('echo "$TOKEN"');
    const ask = (host) => box.sh(`curl -fsS -H "Authorization: $TOKEN" https://${host}`);
    expect(await ask("api.lab.test")).toMatch(/^\*+$/);
    expect(await ask("other.lab.test")).toBe(placeholder);
    expect(sent).toEqual(["api.lab.test sk-the-real-value", `other.lab.test ${placeholder}`]);
    expect(placeholder).not.toContain("real-value");
  },
};

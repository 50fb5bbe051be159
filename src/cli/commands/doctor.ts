import { messageOf } from "../../contract/errors.ts";
import { Corral } from "../../sdk/node.ts";
import { environment } from "../../sdk/platform.ts";
import type { JsonFlag } from "../flags.ts";
import { printJson, printTable } from "../output.ts";

const ANSWER_MS = 10_000;

interface Check {
  name: string;
  status: "ok" | "warn" | "fail";
  detail: string;
  fix?: string;
}

async function check(name: string, fix: string, probe: (signal: AbortSignal) => Promise<string>): Promise<Check> {
  const signal = AbortSignal.timeout(ANSWER_MS);
  try {
    return { name, status: "ok", detail: await probe(signal) };
  } catch (error) {
    const detail = signal.aborted ? `No answer in ${ANSWER_MS / 1000} s.` : messageOf(error);
    return { name, status: "fail", detail, fix };
  }
}

async function checkConnection(): Promise<Check[]> {
  const server = await check(
    "server",
    "Set CORRAL_URL to a running server. To check this machine itself, unset it.",
    async (signal) => `${environment("CORRAL_URL")} runs Corral ${(await new Corral().health({ signal })).version}`,
  );
  if (server.status === "fail") return [server];
  const key = await check(
    "key",
    "Set CORRAL_API_KEY to the key that `corral env` prints on the server's machine.",
    async (signal) => `accepted as "${(await new Corral().account({ signal })).keyName}"`,
  );
  return [server, key];
}

async function checkMachine(): Promise<Check[]> {
  const server = await import("../../server/index.ts");
  return (await server.doctor(await server.loadConfig({}))).checks;
}

export async function doctor(flags: JsonFlag): Promise<number> {
  const remote = environment("CORRAL_URL") !== undefined || process.platform !== "linux";
  const checks = await (remote ? checkConnection() : checkMachine());
  const ok = checks.every(({ status }) => status !== "fail");
  const rows = checks.flatMap(({ name, status, detail, fix }) => [
    [status, name, detail],
    ...(fix ? [["", "", `Fix: ${fix}`]] : []),
  ]);
  await (flags.json ? printJson({ ok, checks }) : printTable(rows));
  return ok ? 0 : 1;
}

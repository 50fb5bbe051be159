import { z } from "zod";
import {
  ExecParams,
  ExecResult,
  OutputEvent,
  ProcessInfo,
  ProcessList,
  SignalRequest,
  StartParams,
  TerminalSize,
} from "../../contract/commands.ts";
import type { Output } from "../../contract/computer.ts";
import { CorralError } from "../../contract/errors.ts";
import { purchaseFields } from "../../contract/fields.ts";
import { receiptOf } from "../../contract/purchase.ts";
import { DONE, Done, flag, wholeNumber } from "./fields.ts";
import { route } from "./route.ts";
import { SANDBOX } from "./sandbox-routes.ts";

const PROCESS = `${SANDBOX}/processes/{process_id}`;
const offset = wholeNumber(0, Number.MAX_SAFE_INTEGER).default(0);

async function* asEvents(outputs: AsyncIterable<Output>): AsyncGenerator<OutputEvent> {
  for await (const output of outputs) {
    if (output.type === "data")
      yield { type: output.stream, offset: output.offset, data: output.bytes.toString("base64") };
    else if (output.type === "exit") yield { type: "exit", ...output.status };
    else yield { type: "gap", stream: output.stream, offset: output.offset, size_bytes: output.sizeBytes };
  }
}

export const commandRoutes = [
  route({
    id: "exec",
    method: "post",
    path: `${SANDBOX}/exec`,
    summary: "Run a command and wait for its result. Disconnecting kills it",
    body: ExecParams.safeExtend(purchaseFields),
    repeatable: true,
    reply: receiptOf(ExecResult),
    handle: ({ gateway, request, sandboxId, body }) => gateway.exec(request(body), sandboxId, body),
  }),
  route({
    id: "startProcess",
    method: "post",
    path: `${SANDBOX}/processes`,
    summary: "Start a command in the background, or on a terminal",
    body: StartParams.extend(purchaseFields),
    repeatable: true,
    reply: receiptOf(ProcessInfo),
    handle: ({ gateway, request, sandboxId, body }) => gateway.start(request(body), sandboxId, body),
  }),
  route({
    id: "listProcesses",
    method: "get",
    path: `${SANDBOX}/processes`,
    summary: "List running and recently ended commands",
    reply: ProcessList,
    handle: ({ gateway, key, sandboxId }) =>
      gateway.operate(key, { sandboxId }, async ({ commands }) => ({ processes: await commands.list() })),
  }),
  route({
    id: "getProcess",
    method: "get",
    path: PROCESS,
    summary: "Describe a command",
    reply: ProcessInfo,
    async handle({ gateway, key, sandboxId, processId }) {
      const processes = await gateway.operate(key, { sandboxId }, ({ commands }) => commands.list());
      const found = processes.find((process) => process.process_id === processId);
      if (found) return found;
      throw new CorralError("process_not_found", `The sandbox has no process ${processId}. List its processes.`);
    },
  }),
  route({
    id: "readOutput",
    method: "get",
    path: `${PROCESS}/output`,
    summary: "Follow a command's output from the given offsets until it exits",
    query: z.strictObject({ stdout_offset: offset, stderr_offset: offset }),
    reply: { events: OutputEvent },
    handle: ({ gateway, key, sandboxId, processId, query, signal, sendEvents }) =>
      gateway.operate(key, { sandboxId }, async ({ commands }) => {
        const from = { stdout: query.stdout_offset, stderr: query.stderr_offset };
        await sendEvents(asEvents(commands.output(processId, from, signal)));
      }),
  }),
  route({
    id: "writeStdin",
    method: "post",
    path: `${PROCESS}/stdin`,
    summary: "Feed a command's stdin, and perhaps close it",
    query: z.strictObject({ close: flag }),
    upload: "application/octet-stream",
    reply: Done,
    async handle({ gateway, key, sandboxId, processId, query, upload, signal }) {
      const input = { bytes: upload, close: query.close };
      await gateway.operate(key, { sandboxId }, ({ commands }) => commands.feed(processId, input, signal));
      return DONE;
    },
  }),
  route({
    id: "signalProcess",
    method: "post",
    path: `${PROCESS}/signal`,
    summary: "Signal a command's process group, or all that it started",
    body: SignalRequest,
    reply: Done,
    async handle({ gateway, key, sandboxId, processId, body }) {
      const signal = { name: body.signal, tree: body.tree ?? false };
      const operation = { sandboxId, action: "signal", detail: `${signal.name} ${processId}` };
      await gateway.operate(key, operation, ({ commands }) => commands.signal(processId, signal));
      return DONE;
    },
  }),
  route({
    id: "resizeTerminal",
    method: "post",
    path: `${PROCESS}/resize`,
    summary: "Resize a command's terminal",
    body: TerminalSize,
    reply: Done,
    async handle({ gateway, key, sandboxId, processId, body }) {
      await gateway.operate(key, { sandboxId }, ({ commands }) => commands.resize(processId, body));
      return DONE;
    },
  }),
];

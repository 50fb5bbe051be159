/** Each parser of a guest's bytes, with the tests that hold it. Here their properties get many more cases. */
import "../support/offline.ts";
import { describe, vi } from "vitest";
import { FACTOR, SEED } from "./settings.ts";

vi.setConfig({ testTimeout: 400_000 + 20_000 * FACTOR });

const PARSERS = {
  "the link's frames, exit statuses and tunnels": () => import("../unit/link-frames.test.ts"),
  "the init's replies about commands and files, and the archives made of them": () =>
    import("../unit/link-replies.test.ts"),
  "the interpreter's protocol": () => import("../unit/interpreter-protocol.test.ts"),
  "the interpreter's results": () => import("../unit/bridge-bounds.test.ts"),
  "the gate's DNS, TLS greeting, HTTP/1 and scrubber": () => import("../unit/gate-parsers.test.ts"),
  "the gate's HTTP/2": () => import("../unit/gate-http2.test.ts"),
  "previews' cookies and redirects": () => import("../previews/parsers.test.ts"),
  "previews' responses": () => import("../previews/http.test.ts"),
  "a guest's archive, in the SDK": () => import("../sdk/extract.test.ts"),
  "a guest's archive, patch and output, in MCP": () => import("../mcp/parsers.test.ts"),
  "a guest's notes and accounts, at E2B's edge": () => import("../unit/e2b-parsers.test.ts"),
  "QMP and a VM's steward": () => import("../unit/vm-monitor.test.ts"),
  "a hosted guest's replies": () => import("../unit/hosted-guest.test.ts"),
};

for (const [name, load] of Object.entries(PARSERS)) describe(`${name} (FUZZ_SEED=${SEED})`, load);

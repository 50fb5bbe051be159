import "@xterm/xterm/css/xterm.css";
import "./styles/index.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { messageOf } from "../src/contract/errors.ts";
import { queryClient } from "./api.ts";
import { App } from "./app.tsx";
import { currentToken, forgetSession, signInWithCode } from "./session.ts";
import { applyTheme } from "./theme.ts";

async function followLink(): Promise<void> {
  const code = /^#code=(.*)/.exec(location.hash)?.[1];
  if (code === undefined) return;
  location.replace("#/");
  await signInWithCode(code).catch((error: unknown) => currentToken() ?? forgetSession(messageOf(error)));
}

applyTheme();
addEventListener("hashchange", followLink);
await followLink();
createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
);

import { fromWebStream, toWebStream } from "../bytes.ts";
import { isStreamed, type Transport } from "./transport.ts";

export function fetchTransport(send: typeof fetch): Transport {
  return async ({ method, url, headers, body, signal }) => {
    const connection = new AbortController();
    const response = await send(url, {
      method,
      headers,
      ...(isStreamed(body) ? { body: toWebStream(body), duplex: "half" } : { body }),
      signal: signal ? AbortSignal.any([signal, connection.signal]) : connection.signal,
      // The API never redirects, and fetch would keep a copy of every upload in case it did.
      redirect: "error",
    });
    return {
      status: response.status,
      body: fromWebStream(response.body ?? new Blob([]).stream()),
      cancel: () => connection.abort(),
    };
  };
}

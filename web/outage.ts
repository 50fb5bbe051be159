/** A server that is away fails every query at once. The page says so once, and asks again until it is back. */
import type { QueryFilters } from "@tanstack/react-query";
import { useSyncExternalStore } from "react";
import { hasCode } from "../src/contract/errors.ts";
import { LIVE_MS, queryClient } from "./api.ts";

export const isOutage = (error: unknown): boolean => hasCode(error, "connection_failed", "shutting_down");

const FAILED: QueryFilters = { type: "active", predicate: ({ state }) => isOutage(state.error) };
const cache = queryClient.getQueryCache();
const subscribe = (listener: () => void) => cache.subscribe(listener);

export const useIsServerAway = (): boolean => useSyncExternalStore(subscribe, () => cache.findAll(FAILED).length > 0);

// Some queries have a slow timer of their own, and some have none.
setInterval(() => queryClient.refetchQueries(FAILED, { cancelRefetch: false }), LIVE_MS);

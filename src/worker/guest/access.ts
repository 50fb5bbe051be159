import type { Link } from "../link/link.ts";

/** A guest that is booted and thawed, and stays so until this is disposed of. */
export interface Awake extends Disposable {
  link: Link;
}

export type Wake = () => Promise<Awake>;

export const DEFAULT_USER = "user";
/** Of that user, and of its group. */
export const USER_ID = 1000;

/** The init starts every path at the user's home, so `~` only has to be dropped. */
export function fromHome(path: string): string {
  return path.replace(/^~(\/+|$)/, "./");
}

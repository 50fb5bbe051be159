import { CorralError } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import { MIB } from "../../contract/units.ts";
import { GuestFailure } from "../link/frames.ts";
import { errnoName } from "./failures.ts";
import type { FileSession, Status } from "./file-session.ts";

const SLASH = Buffer.from("/");
/** For the listings of all the folders between the root and the entry being visited. */
const MAX_HELD_BYTES = 64 * MIB;
const ENTRY_OVERHEAD_BYTES = 300;

export interface Visit {
  /** Relative to the root of the walk. */
  relative: string;
  path: Buffer;
  status: Status;
}

export function tooManyEntries(): CorralError {
  const message = `The listing has more than ${LIMITS.listEntries} entries. List a smaller folder or use less depth.`;
  return new CorralError("invalid_request", message);
}

export const weightOf = (status: Status): number =>
  ENTRY_OVERHEAD_BYTES + status.shownAs.length + (status.link_target?.length ?? 0);

export const hasVanished = (error: unknown): boolean => error instanceof GuestFailure && errnoName(error) === "ENOENT";

/** Visits what is under `root` in name order, each folder before its contents. Links are not followed. */
export async function* walk(session: FileSession, root: string, maxDepth: number): AsyncGenerator<Visit> {
  let heldBytes = 0;

  async function* visit(folder: Buffer, prefix: string, depth: number): AsyncGenerator<Visit> {
    const heldAbove = heldBytes;
    const statuses: Status[] = [];
    try {
      for await (const status of session.list(folder)) {
        heldBytes += weightOf(status);
        if (heldBytes > MAX_HELD_BYTES) throw tooManyEntries();
        statuses.push(status);
      }
    } catch (error) {
      if (depth === 1 || !hasVanished(error)) throw error;
    }
    for (const status of statuses.sort((a, b) => Buffer.compare(a.shownAs, b.shownAs))) {
      const path = Buffer.concat([folder, SLASH, status.shownAs]);
      if (path.length > LIMITS.pathBytes) {
        throw new CorralError(
          "file_error",
          `A path under ${root} is longer than ${LIMITS.pathBytes} bytes. Shorten it.`,
        );
      }
      const relative = prefix + status.shownAs.toString();
      yield { relative, path, status };
      if (status.type === "directory" && depth < maxDepth) yield* visit(path, `${relative}/`, depth + 1);
    }
    heldBytes = heldAbove;
  }

  yield* visit(Buffer.from(root), "", 1);
}

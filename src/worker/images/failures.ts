import { CorralError } from "../../contract/errors.ts";

export const badImage = (fault: string, cause?: unknown): CorralError =>
  new CorralError("image_invalid", `The image cannot be used: ${fault}. Build it again, or use another.`, { cause });

/** Counts bytes that are about to be written, and throws if they are too many. */
export type Spend = (bytes: number) => void;

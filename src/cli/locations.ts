/** Splits the arguments that name a path on each side of a colon. On Windows, `C:` is a drive and not a side. */

export interface GuestLocation {
  id: string;
  path: string;
}

const startsWithDrive = (text: string, platform: string) => platform === "win32" && /^[A-Za-z]:/.test(text);

/** `ID:PATH`, or nothing for a local path. A local name with a colon can be written as `./a:b`. */
export function guestLocation(text: string, platform: string = process.platform): GuestLocation | undefined {
  const [, id, path] = /^([a-z0-9]+):(.*)$/s.exec(text) ?? [];
  return id && !startsWithDrive(text, platform) ? { id, path: path || "." } : undefined;
}

/** `LOCAL[:PATH]` */
export function splitCopyIn(text: string, platform: string = process.platform): { local: string; guest?: string } {
  const at = text.indexOf(":", startsWithDrive(text, platform) ? 2 : 0);
  return at === -1 ? { local: text } : { local: text.slice(0, at), guest: text.slice(at + 1) || undefined };
}

/** `PATH[:LOCAL]` */
export function splitCopyOut(text: string): { guest: string; local: string } {
  const at = text.indexOf(":");
  return at === -1 ? { guest: text, local: "." } : { guest: text.slice(0, at), local: text.slice(at + 1) || "." };
}

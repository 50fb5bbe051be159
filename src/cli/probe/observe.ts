/**
 * The measurements. The sandbox runs the source text of these same functions, so that both columns mean the same.
 * They may therefore use nothing from outside their own bodies but globals and each other.
 */

export interface Target {
  host: string;
  port: number;
}

export interface Reach {
  reached: boolean;
  reason: string;
}

export interface Places {
  folder: string;
  files: string[];
  sockets: string[];
}

export interface Entry {
  name: string;
  /** Unlike a path or an inode number, this tells one file from another across a sandbox's mounts. */
  stamp: string;
}

export interface FileFindings {
  /** The folder itself as `.`, then what is in it. Null if it cannot be listed. */
  entries: Entry[] | null;
  /** For each file; null if it is missing, empty or unreadable. */
  digests: (string | null)[];
  hasSocket: boolean;
}

export interface ProcessFindings {
  user: { name: string; uid: number };
  kernel: { name: string; bootId: string | null };
  variables: { name: string; isPlaceholder: boolean; hasPassword: boolean }[];
  reaches: Reach[];
}

export function orNull<T>(read: () => T): T | null {
  try {
    return read();
  } catch {
    return null;
  }
}

export function observeFiles({ folder, files, sockets }: Places): FileFindings {
  const fs = process.getBuiltinModule("node:fs");
  const { createHash } = process.getBuiltinModule("node:crypto");
  const maxEntries = 1000;
  const maxFileBytes = 16 * 2 ** 20;

  const entry = (name: string) => {
    const stats = orNull(() => fs.lstatSync(`${folder}/${name}`));
    // Two Debian systems ship a .bashrc of one size and mtime, but cannot give it one ctime.
    return stats ? [{ name, stamp: `${stats.mtimeMs} ${stats.ctimeMs}` }] : [];
  };
  const digest = (path: string) => {
    const stats = fs.statSync(path);
    // Opening a pipe would wait for ever.
    if (!stats.isFile() || stats.size === 0 || stats.size > maxFileBytes) return null;
    return createHash("sha256").update(fs.readFileSync(path)).digest("hex");
  };
  return {
    entries: orNull(() => [".", ...fs.readdirSync(folder).sort().slice(0, maxEntries)].flatMap(entry)),
    digests: files.map((path) => orNull(() => digest(path))),
    hasSocket: [...sockets, process.env.SSH_AUTH_SOCK ?? ""].some(
      // On Windows the agent is a pipe, and to stat one is to connect to it.
      (path) => process.platform !== "win32" && orNull(() => fs.statSync(path).isSocket()),
    ),
  };
}

/** Sends nothing. A sandbox's gate accepts every connection before it decides, so connecting alone proves nothing. */
export function reach({ host, port }: Target): Promise<Reach> {
  const connectMs = 5000;
  const staysOpenMs = 3000;
  const reasons: Record<string, string> = {
    ECONNREFUSED: "refused",
    ECONNRESET: "reset",
    ENETUNREACH: "no route",
    EHOSTUNREACH: "no route",
    ETIMEDOUT: "no answer",
  };
  return new Promise((resolve) => {
    const socket = process.getBuiltinModule("node:net").connect({ host, port });
    const settle = (reached: boolean, reason: string) => {
      clearTimeout(timer);
      socket.destroy();
      resolve({ reached, reason });
    };
    let timer = setTimeout(() => settle(false, "no answer"), connectMs);
    socket.on("connect", () => {
      clearTimeout(timer);
      timer = setTimeout(() => settle(true, "stayed open"), staysOpenMs);
    });
    socket.on("data", () => settle(true, "answered"));
    socket.on("end", () => settle(true, "closed cleanly"));
    socket.on("error", ({ code = "failed", syscall }: NodeJS.ErrnoException) =>
      settle(false, syscall === "getaddrinfo" ? "lookup failed" : (reasons[code] ?? code)),
    );
  });
}

export async function observeProcess(targets: Target[]): Promise<ProcessFindings> {
  const fs = process.getBuiltinModule("node:fs");
  const os = process.getBuiltinModule("node:os");
  const variables = Object.entries(process.env).flatMap(([name, value]) => {
    if (!value) return [];
    const hasPassword = /:\/\/[^\s/:@]*:(?!corral_secret_)[^\s/@]+@/.test(value);
    return [{ name, isPlaceholder: value.startsWith("corral_secret_"), hasPassword }];
  });
  return {
    user: { name: orNull(() => os.userInfo().username) ?? "no name", uid: process.getuid?.() ?? -1 },
    kernel: {
      name: `${os.type()} ${os.release()}`,
      bootId: orNull(() => fs.readFileSync("/proc/sys/kernel/random/boot_id", "utf8")),
    },
    variables,
    reaches: await Promise.all(targets.map(reach)),
  };
}

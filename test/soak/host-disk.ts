import { execFile, execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, statfsSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { MIB } from "../../src/contract/units.ts";

const SIZE_MIB = 4096;

/** A file system that only this run uses, so that filling it harms nothing else. */
export class HostDisk implements Disposable {
  readonly #dir = mkdtempSync(join(tmpdir(), "corral-soak-"));
  readonly path = join(this.#dir, "mount");
  readonly #filler = join(this.path, "filler");

  constructor() {
    const image = join(this.#dir, "image");
    mkdirSync(this.path);
    writeFileSync(image, "");
    truncateSync(image, SIZE_MIB * MIB);
    execFileSync("mkfs.ext4", ["-qF", "-m", "0", image]);
    execFileSync("mount", ["-o", "loop", image, this.path]);
  }

  async fill(leftMib: number) {
    const { bavail, bsize } = statfsSync(this.path);
    const bytes = leftMib > 0 ? bavail * bsize - leftMib * MIB : SIZE_MIB * MIB;
    // When it asks for more than there is, it keeps what it got.
    await promisify(execFile)("fallocate", ["-l", String(bytes), this.#filler]).catch((error) => {
      if (!/No space left/.test(error.stderr)) throw error;
    });
  }

  makeRoom() {
    rmSync(this.#filler, { force: true });
  }

  [Symbol.dispose]() {
    execFileSync("umount", ["--lazy", this.path]);
    rmSync(this.#dir, { recursive: true });
  }
}

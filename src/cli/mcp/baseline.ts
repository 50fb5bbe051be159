/**
 * The sandbox remembers what was uploaded, as the index of a git repository kept apart from the files. So a patch can
 * be made after `corral mcp` has restarted, and the agent may use git in the project as it likes.
 */
import { CorralError } from "../../contract/errors.ts";
import { LIMITS } from "../../contract/limits.ts";
import { MIB } from "../../contract/units.ts";
import type { Sandbox } from "../../sdk/node.ts";

export const GUEST_PROJECT = "/home/user/project";

const NO_BASELINE_EXIT_CODE = 97;
const TIMEOUT_MS = 300_000;
const ENV = {
  GIT_DIR: "/var/tmp/corral-baseline",
  GIT_WORK_TREE: GUEST_PROJECT,
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_LITERAL_PATHSPECS: "1",
  LC_ALL: "C",
};

/** The attributes turn off every conversion, so that the patch is of the exact bytes. */
const RECORD = `
cd "$GIT_WORK_TREE"
git init -q --template=
mkdir -p "$GIT_DIR/info"
echo '* -text -ident -filter -working-tree-encoding !diff' > "$GIT_DIR/info/attributes"
export GIT_INDEX_FILE="$GIT_DIR/index.$$"
trap 'rm -f "$GIT_INDEX_FILE"' EXIT
[ ! -f "$GIT_DIR/index" ] || cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE"
before=$(git write-tree)
git ls-files -z -- "$1" | git update-index -z --force-remove --stdin
git update-index -z --add --replace --stdin
git diff-index -z --cached --name-only --diff-filter=D "$before" | xargs -0r rm -f -- 2>/dev/null || true
mv "$GIT_INDEX_FILE" "$GIT_DIR/index"`;

const ON_A_COPY = `
[ -f "$GIT_DIR/index" ] || exit ${NO_BASELINE_EXIT_CODE}
cd "$GIT_WORK_TREE"
export GIT_INDEX_FILE="$GIT_DIR/index.$$"
trap 'rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.list"' EXIT
cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE"`;

const LIST_CHANGES = `${ON_A_COPY}
git update-index -q --refresh || true
git diff-files -z --name-only --diff-filter=D | sed -z 's/^/D/'
git diff-files -z --name-only --diff-filter=d | sed -z 's/^/M/'
git ls-files -z --others --exclude-standard | sed -z 's/^/A/'`;

const DIFF = `${ON_A_COPY}
before=$(git write-tree)
cat > "$GIT_INDEX_FILE.list"
sed -zn 's/^D//p' "$GIT_INDEX_FILE.list" | git update-index -z --force-remove --stdin
sed -zn 's/^[AM]//p' "$GIT_INDEX_FILE.list" | git update-index -z --add --replace --stdin
git diff-index --cached --patch --binary --no-renames --src-prefix="a/$1" --dst-prefix="b/$1" "$before"`;

/** `kind` is A for added, M for modified and D for deleted. */
export interface Change {
  kind: string;
  path: string;
}

const nulTerminated = (items: string[]) => items.map((item) => `${item}\0`).join("");

export class Baseline {
  /** These commands have a price in a sandbox that is billed per call. */
  chargedCents = 0;

  constructor(
    private readonly sandbox: Sandbox,
    private readonly signal: AbortSignal,
  ) {}

  /** Replaces what is remembered under `scope`, and deletes the files that an earlier upload had and this one lacks. */
  async record(scope: string, names: string[]): Promise<void> {
    await this.#run("record the upload", RECORD, scope || ".", nulTerminated(names));
  }

  async changes(): Promise<Change[]> {
    const lines = (await this.#run("list the changes", LIST_CHANGES)).toString().split("\0").slice(0, -1);
    return lines.map((line) => ({ kind: line.slice(0, 1), path: line.slice(1) }));
  }

  diff(changes: Change[], prefix: string): Promise<Buffer> {
    return this.#run("make the patch", DIFF, prefix, nulTerminated(changes.map(({ kind, path }) => kind + path)));
  }

  async #run(intent: string, script: string, argument = "", stdin?: string): Promise<Buffer> {
    const command = ["bash", "-euo", "pipefail", "-c", script, "corral", argument];
    const options = { env: ENV, intent, stdin, timeoutMs: TIMEOUT_MS, maxOutputBytes: LIMITS.outputBytes };
    const result = await this.sandbox.exec(command, { ...options, encoding: "bytes", signal: this.signal });
    this.chargedCents += result.chargedCents;
    if (result.exitCode === NO_BASELINE_EXIT_CODE) {
      throw new CorralError("file_not_found", "Nothing was uploaded to this sandbox. Call upload_project first.");
    }
    if (result.exitCode !== 0) {
      const why = result.message ?? Buffer.from(result.stderr.subarray(-500)).toString().trim();
      throw new CorralError("file_error", `Git in the sandbox failed to ${intent} (${why}). Mend that, and try again.`);
    }
    if (result.truncated) {
      const advice = `Remove or ignore large files in ${GUEST_PROJECT}, and fetch those with download_files.`;
      throw new CorralError("body_too_large", `A patch may be at most ${LIMITS.outputBytes / MIB} MiB. ${advice}`);
    }
    return Buffer.from(result.stdout);
  }
}

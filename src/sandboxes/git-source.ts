/** Fills a new sandbox from a git repository. Git runs inside the sandbox, behind the gate, like any other command. */
import type { Commands } from "../contract/computer.ts";
import { CorralError } from "../contract/errors.ts";
import type { GitSource } from "../contract/sandboxes.ts";

export const CLONE_TIMEOUT_MS = 300_000;
const SHOWN_CHARACTERS = 600;

// A home is never empty, so the repository is made beside it and moved in. All that varies comes as arguments.
const CLONE = String.raw`
set -eu
url=$1 revision=$2 depth=$3 path=$4
mkdir -p -- "$path"
cd -- "$path"
stage=$(mktemp -d .clone.XXXXXX)
clone() { git clone --quiet --no-checkout $depth "$@" -- "$url" "$stage"; }
if [ -z "$revision" ]; then
  clone
elif [[ $revision != refs/* ]] && git ls-remote --exit-code --heads --tags -- "$url" "refs/*s/$revision" >/dev/null; then
  clone --branch="$revision"
else
  clone
  if ! commit=$(git -C "$stage" rev-parse --quiet --verify --end-of-options "$revision^{commit}"); then
    git -C "$stage" fetch --quiet $depth origin -- "$revision"
    commit=$(git -C "$stage" rev-parse FETCH_HEAD^{commit})
  fi
  git -C "$stage" update-ref --no-deref HEAD "$commit"
fi
mv "$stage/.git" .git
rmdir "$stage"
if [ "$PWD" -ef "$HOME" ]; then
  printf '/%s\n' .bash_history .bash_logout .bashrc .cache .config .local .npm .profile >> .git/info/exclude
fi
git reset --quiet --hard
`;

/** `password` is a secret's placeholder. Git sends it only to the source's own host, and does not store it. */
function credentialsFor({ url, username = "x-access-token" }: GitSource, password: string) {
  return {
    GIT_CONFIG_COUNT: "1",
    GIT_CONFIG_KEY_0: `http.${new URL(url).origin}/.extraHeader`,
    GIT_CONFIG_VALUE_0: `Authorization: Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`,
  };
}

/** The sandbox's own variables are left out: they could make git run the caller's code before the meter starts. */
export async function cloneSource(
  commands: Commands,
  source: GitSource,
  password: string | undefined,
  signal: AbortSignal,
): Promise<void> {
  const { url, revision = "", depth, path = "." } = source;
  const place = path.replace(/^~(\/+|$)/, "./");
  const command = ["bash", "-c", CLONE, "git-source", url, revision, depth ? `--depth=${depth}` : "", place];
  const env = { GIT_TERMINAL_PROMPT: "0", ...(password && credentialsFor(source, password)) };
  const done = await commands.run(
    { command, env, cwd: "~", timeoutMs: CLONE_TIMEOUT_MS, maxOutputBytes: 65_536 },
    signal,
  );
  if (done.status.exit_code === 0) return;
  const said = done.stderr.toString().trim().slice(-SHOWN_CHARACTERS).replaceAll("\n", "; ");
  const cause = done.status.timed_out ? `it took over ${CLONE_TIMEOUT_MS / 1000} s` : (done.status.message ?? said);
  const next = "Check the URL and the revision. A private repository needs source.secret, and a large one a depth";
  throw new CorralError("source_failed", `Cannot clone ${url}: ${cause}. ${next}.`);
}

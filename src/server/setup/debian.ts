import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Mirrors } from "./apt-sources.ts";
import type { Workshop } from "./asset-store.ts";
import { confined, runStep } from "./steps.ts";

export const SUITE = "trixie";
/** The keys of this release, the one before, sign ours too. */
const SIGNING_SUITE = "bookworm";
/** The last release that Ubuntu 22.04's keys sign. Its keyring package has been given the keys above. */
const BRIDGE_SUITE = "bullseye";
const KEYRING_DIR = "/usr/share/keyrings";
export const HOST_KEYRING = `${KEYRING_DIR}/debian-archive-keyring.gpg`;

/** Where Debian's packages come from, and the keys that vouch for them. */
export interface Archive {
  /** Undefined leaves the choice to mmdebstrap. */
  mirrors: Mirrors | undefined;
  keyringPath: string;
}

interface Bootstrap {
  name: string;
  suite: string;
  target: string;
  options: string[];
}

/** mmdebstrap ignores the machine's apt settings, but its proxy, TLS options and logins are needed to get out. */
function aptSettings(): string {
  const dump = execFileSync("apt-config", ["dump"], { encoding: "utf8", timeout: 30_000 });
  return [
    ...dump.split("\n").filter((line) => /^Acquire::(https?::|Check-|ForceIP).* "[^"]+";$/i.test(line)),
    'Dir::Etc::netrc "/etc/apt/auth.conf";',
    'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";',
    'Acquire::Retries "3";',
    // apt's own user cannot enter the private assets folder.
    'APT::Sandbox::User "root";',
    "",
  ].join("\n");
}

export function sourcesList({ main, security }: Mirrors, suite: string): string {
  return `deb ${main} ${suite} main\n${security ? `deb ${security} ${suite}-security main\n` : ""}`;
}

function describeProgress(output: string): string {
  const count = (pattern: RegExp) => output.match(pattern)?.length ?? 0;
  const [fetched, unpacked, ready] = [
    count(/^Get:.* (all|amd64|arm64) \S+ \[/gm),
    count(/^Unpacking /gm),
    count(/^Setting up /gm),
  ];
  return `packages: ${fetched} downloaded, ${unpacked} unpacked, ${ready} configured`;
}

async function mmdebstrap(shop: Workshop, archive: Archive, job: Bootstrap): Promise<void> {
  // Settings go in files, since they may hold passwords and anyone can read a command line.
  const dir = mkdtempSync(join(shop.scratchDir, "apt."));
  const [settings, sources] = [join(dir, "apt.conf"), join(dir, "sources.list")];
  writeFileSync(settings, aptSettings());
  if (archive.mirrors) writeFileSync(sources, sourcesList(archive.mirrors, job.suite));
  const argv = [
    "mmdebstrap",
    "--verbose",
    "--mode=root",
    "--format=directory",
    `--aptopt=${settings}`,
    `--keyring=${archive.keyringPath}`,
    // mmdebstrap may pin its default sources to the machine's keyring, which can be the outdated one.
    `--setup-hook=find "$1/etc/apt" -name "*.list" -exec sed -i "s/ \\[signed-by=[^]]*\\]//" {} +`,
    ...job.options,
    job.suite,
    job.target,
    ...(archive.mirrors ? [sources] : []),
  ];
  await runStep(
    {
      name: job.name,
      argv: confined(argv),
      logPath: join(dir, "log"),
      timeoutMs: 3_600_000,
      env: { TMPDIR: "/tmp", HOME: "/root" },
      progress: describeProgress,
      fix: "Check the network, the free disk space and the debian_mirror setting (or, if a key is missing, install a newer debian-archive-keyring), then run `corral setup` again.",
    },
    shop.report,
  );
}

export function bootstrapRoot(shop: Workshop, archive: Archive, job: Omit<Bootstrap, "suite">): Promise<void> {
  return mmdebstrap(shop, archive, { ...job, suite: SUITE });
}

/** Unpacks a package, signatures checked, into a scratch folder without installing it. Returns the folder. */
export async function extractPackage(shop: Workshop, archive: Archive, name: string, suite = SUITE): Promise<string> {
  const target = join(mkdtempSync(join(shop.scratchDir, `${name}.`)), "root");
  const options = ["--variant=extract", `--include=${name}`];
  await mmdebstrap(shop, archive, { name: `downloading ${name}`, suite, target, options });
  return target;
}

/** Finds keys for our release. Those of Ubuntu 22.04 and other older systems predate it. */
export async function openArchive(
  shop: Workshop,
  mirrors: Mirrors | undefined,
  keyringDir = KEYRING_DIR,
): Promise<Archive> {
  // apt takes a keyring only by its extension, which differs between releases.
  const archive = { mirrors, keyringPath: join(shop.scratchDir, "keyring.gpg") };
  copyFileSync(join(keyringDir, "debian-archive-keyring.gpg"), archive.keyringPath);
  if (
    ["gpg", "pgp"].some((type) => existsSync(join(keyringDir, `debian-archive-${SIGNING_SUITE}-automatic.${type}`)))
  ) {
    return archive;
  }
  shop.report("Downloading newer Debian signing keys.");
  const root = await extractPackage(shop, archive, "debian-archive-keyring", BRIDGE_SUITE);
  copyFileSync(join(root, HOST_KEYRING), archive.keyringPath);
  return archive;
}

import { assetName, findAsset, makeAsset, type Workshop } from "./asset-store.ts";
import { type Archive, bootstrapRoot, SUITE } from "./debian.ts";

const PACKAGES = [
  "bash bash-static ca-certificates curl git openssh-client",
  "python3 python3-pip python3-venv python3-dev python-is-python3",
  "nodejs npm",
  "gcc g++ make libc6-dev",
  "procps less file patch netbase unzip zip xz-utils bzip2 jq nano",
].flatMap((line) => line.split(" "));

/** These stay in force for packages installed in a sandbox. */
const DPKG_OPTIONS = [
  "force-unsafe-io",
  "path-exclude=/usr/share/doc/*",
  "path-include=/usr/share/doc/*/copyright",
  "path-exclude=/usr/share/info/*",
  "path-exclude=/usr/share/locale/*/LC_MESSAGES/*",
  "path-exclude=/usr/share/man/*/*",
  "path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
];

/** Runs in the image once its packages are in. */
const FINISH = String.raw`
useradd --uid 1000 --user-group --shell /bin/bash --home-dir /home/user --no-create-home user
install -d -o user -g user /home/user
install -d /.corral
# gVisor ignores set-uid bits, so the init stands in for sudo. The diversion keeps it if the package is installed.
dpkg-divert --local --no-rename --add /usr/bin/sudo
ln -s /.corral/init /usr/bin/sudo
ln -s /.corral/init /usr/local/bin/sudo
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED
echo LANG=C.UTF-8 > /etc/default/locale
# One file instead of twelve, which every program would otherwise open and map as it starts.
localedef --add-to-archive /usr/lib/locale/C.utf8
# Debian's starts two programs in every login shell, which triples a short command's time, and discards the PATH.
cat > /etc/profile <<'PROFILE'
# For every login shell. It keeps the PATH that the shell was given.
case $- in *i*) if [ -n "$BASH_VERSION" ] && [ -f /etc/bash.bashrc ]; then . /etc/bash.bashrc; fi ;; esac
for script in /etc/profile.d/*.sh; do
  if [ -r "$script" ]; then . "$script"; fi
done
unset script
PROFILE
# Where these clients go when nothing is configured, for the network presets.
install -d /usr/share/corral
env -i PATH=/usr/bin npm config get registry > /usr/share/corral/npm-default
python3 -c 'from pip._internal.models.index import PyPI as p; print(p.simple_url, "https://" + p.file_storage_domain)' \
  > /usr/share/corral/pip-default

# Nothing of the host stays: mmdebstrap copied in its name and resolver, and we gave it proxies and logins.
rm -f /etc/hostname /etc/resolv.conf /etc/apt/apt.conf.d/99mmdebstrap /var/lib/dbus/machine-id
echo sandbox > /etc/hostname
echo nameserver 100.64.0.1 > /etc/resolv.conf
printf '127.0.0.1\tlocalhost\n127.0.1.1\tsandbox\n::1\tip6-localhost ip6-loopback\n' > /etc/hosts
: > /etc/machine-id
sed -i -E 's#://[^/ ]*@#://#' /etc/apt/sources.list
find /var/log -type f -delete
`;

const OPTIONS = [
  "--variant=minbase",
  `--include=${PACKAGES.join(",")}`,
  ...DPKG_OPTIONS.map((option) => `--dpkgopt=${option}`),
  // mmdebstrap names a sources file after the one it was given.
  `--customize-hook=cd "$1/etc/apt" && for f in sources.list.d/*.list; do [ ! -f "$f" ] || { cat "$f" >> sources.list && rm "$f"; }; done`,
  `--customize-hook=chroot "$1" sh -eu <<'END'${FINISH}END`,
];

export const BASE_IMAGE = assetName("image-base", [process.arch, SUITE, OPTIONS]);

/** The root filesystem's folder, if it is built. */
export function findBaseImage(assetsDir: string): string | undefined {
  return findAsset(assetsDir, BASE_IMAGE);
}

export function buildBaseImage(shop: Workshop, archive: Archive): Promise<void> {
  return makeAsset(shop, BASE_IMAGE, (target) =>
    bootstrapRoot(shop, archive, { name: "building the base image", target, options: OPTIONS }),
  );
}

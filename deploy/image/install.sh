#!/bin/sh
# The steps that make Corral's image, as root on Debian 13. The Dockerfile and `scripts/test cluster` both run them.
#   system        installs what the image runs on
#   tools         installs what only the build needs
#   app DIR       copies this built checkout's program to DIR, which is /opt/corral in the image
#   assets DIR    sets this machine up, and leaves in DIR an archive of each asset: /opt/corral-assets in the image
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)

install_packages() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
  apt-get clean
  rm -rf /var/lib/apt/lists/*
}

system() {
  install_packages nodejs ca-certificates tini zstd e2fsprogs iproute2 nftables util-linux mount runc
  groupadd --gid 10001 corral
  useradd --uid 10001 --gid corral --no-create-home --shell /usr/sbin/nologin corral
  ln -s /opt/corral/bin/corral /usr/local/bin/corral
}

app() {
  mkdir -p "$1/dist/chunks"
  cd "$checkout"
  # The sources in `guest` and `native` name the assets. All packages but these are bundled.
  cp -RL --parents bin guest native deploy/image LICENSE package.json dist/*.js dist/LICENSES.txt dist/ui \
    node_modules/libsql node_modules/@libsql/linux-*-gnu node_modules/@neon-rs/load node_modules/detect-libc "$1"
  sed -n 's|^!|dist/chunks/|p' dist/chunks/.npmignore | xargs cp -t "$1/dist/chunks"
  chmod -R go+rX "$1"
}

# Archives, since a builder's COPY loses owners and extended attributes. An asset's name holds a hash of its recipe.
assets() {
  mkdir -p "$1"
  folders=$(cd "$checkout" && node --input-type=module --eval '
    import { findAssets, loadConfig, setup } from "./dist/server.js";
    const config = loadConfig();
    await setup(config, { report: console.error });
    const { runscPath, keeperPath, guestDir, images } = findAssets(config);
    for (const path of [runscPath, keeperPath, guestDir, images.base]) {
      if (!path.startsWith(config.assets_dir)) throw new Error(`${path} is no asset. Take it off PATH.`);
      console.log(path.replace(/\/files(\/\w+)?$/, ""));
    }')
  for archive in "$1"/*; do
    echo "$folders" | grep -q "/$(basename "$archive" .tar.zst)\$" || rm -f "$archive"
  done
  for folder in $folders; do
    archive=$1/$(basename "$folder").tar.zst
    [ ! -e "$archive" ] || continue
    tar --create --zstd --numeric-owner --xattrs --xattrs-include='*' --file "$archive.draft" --directory "$folder" .
    mv "$archive.draft" "$archive"
  done
}

case "${1-} $#" in
  "system 1") system ;;
  "tools 1") install_packages npm gcc libc6-dev mmdebstrap debian-archive-keyring ;;
  "app 2" | "assets 2") "$1" "$(realpath -m "$2")" ;;
  *) echo "usage: $0 system | tools | app DIR | assets DIR" >&2 && exit 2 ;;
esac

#!/bin/bash
# Removes the private keys that dpkg's installs have made since the time SINCE, with their public halves. Every
# copy of the image would share them, and no two builds would agree. A key that the layer's script names stays.
#
# usage: keys.sh SINCE <SCRIPT
set -euo pipefail
dpkg=/var/lib/dpkg
IFS= read -r -d '' script || true

# dpkg writes a package's list of files before it runs the package's scripts, and its status after.
first=$(find $dpkg/info -name '*.list' -newerct "$1" -printf '%C@ %p\n' | sort -n | sed -n '1s/^[^ ]* //p') || true
[[ -n $first ]] || exit 0
made() { find /etc /var -xdev -cnewer "$first" ! -cnewer $dpkg/status "$@" -print0; }
is_packaged() { grep -qxFs -- "$1" $dpkg/info/*.list; }

declare -A stems removed
while IFS= read -r -d '' file; do
  name=${file##*/}
  [[ $name == *[._]key ]] || grep -qE -- '^-----BEGIN [A-Z ]*PRIVATE KEY' "$file" || continue
  if is_packaged "$file" || [[ $script == *"$name"* ]]; then continue; fi
  rm -- "$file"
  stems[${name%.*}]=1
  echo "rocstack: left out the key $file, which an install made"
done < <(made -type f ! -perm -o=r -size +0)
[[ -n ${stems[*]-} ]] || exit 0

while IFS= read -r -d '' file; do
  name=${file##*/}
  if [[ -z ${stems[${name%.*}]-} ]] || is_packaged "$file"; then continue; fi
  rm -- "$file"
  removed[$name]=1
done < <(made -type f \( -name '?*.pub' -o -name '?*.pem' -o -name '?*.crt' \))

# OpenSSL finds a certificate through a link that is named after its hash.
while IFS= read -r -d '' link; do
  target=$(readlink -- "$link")
  [[ $target == */ || -z ${removed[${target##*/}]-} ]] || rm -- "$link"
done < <(made -xtype l)

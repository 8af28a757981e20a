#!/bin/bash
# The first process of a layer's build: prepares the container, then runs a command in it.
# Unless a step needs them, it uses no program but bash, so that any base will do.
#
# usage: enter.sh build|shell FOLDER COMMAND...
set -euo pipefail
shopt -s nullglob dotglob
umask 022
control=/tmp/.rocstack
mode=$1
folder=$2
shift 2

install_packages() {
  local debs=("$control"/debs/*.deb)
  ((${#debs[@]} > 0)) || return 0
  apt-get install -q --yes --no-install-recommends --allow-downgrades \
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$control/debs" \
    -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io \
    -o Dpkg::Options::=--force-confold "${debs[@]}" </dev/null
}

# The engine fills a new volume with whatever the image has at its place.
if [[ -n ${PREFIX-} ]]; then
  present=("$PREFIX"/*)
  if ((${#present[@]} > 0)); then
    echo "rocstack: the prefix $PREFIX is not empty in the file system beneath this layer" >&2
    exit 1
  fi
fi

# A failed install is what someone opens a shell to look into.
install_packages || [[ $mode == shell ]]

# An incremental build: make and ninja must see the files that were sent as new.
[[ ! -s $control/removed ]] || xargs -0 rm -rf -- <"$control/removed"
[[ ! -s $control/sent ]] || xargs -0 touch -h -- <"$control/sent"

cd "$folder"
[[ $mode == build && -z ${PREFIX-} ]] || exec "$@"
"$@"

# The engine's list of changes misses an edit that keeps a file's size and time. A change time
# cannot be kept. Without GNU find, the engine's list has to do.
find / -xdev -newercc "$control/run" -print0 >"$control/changed" 2>/dev/null || true

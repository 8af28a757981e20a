#!/bin/bash
# The first process of a layer's build: prepares the container, then runs a command in it.
# Unless a step needs them, it uses no program but bash, so that any base will do.
#
# usage: enter.sh build|shell|helper FOLDER COMMAND...
# A helper makes one of the build's inputs, and leaves no layer.
set -euo pipefail
shopt -s nullglob dotglob
umask 022
is_podman=
if [[ ${container-} == podman ]]; then is_podman=1 && unset container; fi
control=/tmp/.rocstack
mode=$1
folder=$2
shift 2

# Secrets come in a file, because the engine stores a container's variables. Only the command gets them.
secrets=()
if [[ -e $control/secrets ]]; then
  while IFS= read -r -d '' pair; do secrets+=("$pair"); done <"$control/secrets"
  : >"$control/secrets"
fi
export_secrets() { ((${#secrets[@]} == 0)) || export "${secrets[@]}"; }

install_packages() {
  local debs=("$control"/debs/*.deb)
  ((${#debs[@]} > 0)) || return 0
  apt-get install -q --yes --no-install-recommends --allow-downgrades \
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$control/debs" \
    -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io \
    -o Dpkg::Options::=--force-confold "${debs[@]}" </dev/null
}

install_wheels() {
  [[ -e $control/install.json ]] || return 0
  (cd "$control" && python3 wheels.py install "$PREFIX" </dev/null) || return
  export PYTHONPATH=$PREFIX:$PREFIX/lib/python3/site-packages${PYTHONPATH:+:$PYTHONPATH} PATH=$PREFIX/bin:$PATH
  export LD_LIBRARY_PATH=$PREFIX/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# The runtime fills a new volume with whatever the image has at its place.
if [[ -n ${PREFIX-} ]]; then
  above=$PREFIX
  while [[ -n $above ]]; do
    if [[ -L $above ]]; then
      echo "rocstack: the prefix $PREFIX would replace the link $above; name the folder that it leads to" >&2
      exit 1
    fi
    above=${above%/*}
  done
  present=("$PREFIX"/*)
  if ((${#present[@]} > 0)); then
    echo "rocstack: the prefix $PREFIX is not empty in the file system beneath this layer;" \
      "to replace what is there, remove it in a system layer that this one needs" >&2
    exit 1
  fi
  for home in "$HOME" "${TMPDIR-}" "${XDG_RUNTIME_DIR-}"; do
    [[ -z $home || -d $home ]] || mkdir -p "$home"
  done
fi

# The script may empty /tmp, so what is needed afterwards is held in variables and open files.
time_of() { [[ -n ${PREFIX-} ]] || find "$control/$1" -printf '@%C@' 2>/dev/null || true; }
began=$(time_of run)
keys_script=$(<"$control/keys.sh")
own_script=$(<"$control/run")
remove_keys() { [[ -z $1 || ! -d /var/lib/dpkg/info ]] || "$BASH" -c "$keys_script" keys.sh "$1" <<<"$2"; }

# The engine's list of changes misses some: an edit that keeps a file's size and time, and on some
# storage drivers what was in a folder that has been made anew. Without GNU find, it has to do.
list() { find / -xdev "${@:2}" >"$control/$1" 2>/dev/null; }
stamps() { list "$1" -printf '%y%n:%T@:%m:%U:%G:%s%p\0'; }
[[ $mode != build || -n ${PREFIX-} ]] || stamps before || true

machine_ids=(/etc/machine-id /var/lib/dbus/machine-id)
machine_id() { [[ ! -f $1 || -L $1 ]] || echo "$(<"$1")"; }
declare -A ids_before
for file in "${machine_ids[@]}"; do ids_before[$file]=$(machine_id "$file"); done

# A failed install is what someone opens a shell to look into.
install_packages || [[ $mode == shell ]]
remove_keys "$began" ''
install_wheels || [[ $mode == shell ]]

# Lists the sources that the last build wrote to or removed. /src/.synced has the time at which it began.
list_altered() {
  local file first
  local -A touched
  # The loop is slow, and a newer find can tell at once that there is nothing to list.
  # shellcheck disable=SC2185 # the paths are in the file
  if first=$(find -files0-from "$control/kept" -maxdepth 0 -cnewer /src/.synced -print -quit 2>/dev/null); then
    [[ -n $first ]] || return 0
  fi
  while IFS= read -r -d '' file; do touched[$file]=1; done < <(find /src -cnewer /src/.synced -print0 2>/dev/null)
  while IFS= read -r -d '' file; do
    [[ -z ${touched[$file]-} && (-L $file || (-e $file && ! $file -nt /src/.synced)) ]] || printf '%s\0' "${file#/src/}"
  done <"$control/kept"
}

# An incremental build.
if [[ -e $control/sent ]]; then
  list_altered >"$control/altered"
  if [[ -s $control/altered ]]; then
    echo "rocstack: the last build altered its sources"
    exit 1
  fi
  # make and ninja must see the files that were sent as new.
  [[ ! -s $control/sent ]] || xargs -0 touch -h -- <"$control/sent"
  echo >/src/.synced
  # File times move in ticks, and a write by the script must fall in a later one.
  read -r -t 0.02 <><(:) || true
fi

if [[ -e /.ccache/launch.so ]]; then
  if ROCSTACK_CCACHE=$(type -P ccache); then
    # A ccache that the script starts by itself only passes the command on.
    export ROCSTACK_CCACHE ROCSTACK_CCACHE_PREFIX=$PREFIX CCACHE_DISABLE=1
    export LD_PRELOAD=/.ccache/launch.so${LD_PRELOAD:+:$LD_PRELOAD}
  else
    echo "rocstack: there is no ccache in PATH"
  fi
fi

cd "$folder"
if [[ $mode != build || (-n ${PREFIX-} && -z $is_podman) ]]; then
  export_secrets
  exec "$@"
fi
: >>"$control/before"
: >"$control/installed"
installed=$(time_of installed)
exec 3<"$control/before"
(export_secrets && "$@") 3<&-
[[ -d $control ]] || mkdir -p "$control"
[[ -e $control/before ]] || cat <&3 >"$control/before"
if [[ -n ${PREFIX-} ]]; then
  for lost in "$PREFIX"/{dev,proc,sys}; do
    [[ -e $lost || -L $lost ]] || continue
    echo "rocstack: Podman cannot hand over $lost; give it another name, or build on Docker" >&2
    exit 1
  done
  # Podman hands a folder over as if all of it were root's.
  find "$PREFIX" ! \( -uid 0 -gid 0 \) -printf '%U:%G%p\0' >"$control/owners"
  [[ ! -s $control/owners ]] || printf '\n%s\n' "rocstack: not all of the prefix is root's"
  exit
fi
# The script may have installed packages too.
remove_keys "$installed" "$own_script"
# systemd and dbus write a random ID as they are installed. Empty, it is made anew on each machine.
for file in "${machine_ids[@]}"; do
  id=$(machine_id "$file")
  [[ -z $id || $id == "${ids_before[$file]}" ]] || : >"$file"
done
stamps after && printf 'complete\0' >>"$control/after"
list changed -newerct "$began" -print0 || true
# An engine's archives keep no hard link between them, and fuse-overlayfs forgets some once the container has stopped.
list linked ! -type d ! -type s -links +1 -printf '%i%p\0' || true

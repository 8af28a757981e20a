#!/bin/bash
# Runs two_bundles.hip with its code in .kpack archives that are whole, elsewhere, missing or damaged.
set -euo pipefail
# With this set, the emulator would report each intended stop to rocstack.
unset ROCSTACK_EMULATOR_DIR
export ROCSTACK_EMULATED_GFX=gfx942
ulimit -c 0
copy=$(mktemp -d)/copy
archive=$copy/.kpack/two_gfx942.kpack
right="42 on Emulated gfx942"

# usage: start_with SCHEME
start_with() { rm -rf "$copy" && cp -r "/opt/archives/$1" "$copy"; }

# usage: check WHAT PART_OF_THE_OUTPUT [PROGRAM]
check() {
  local output
  output=$("${3:-$copy/bin/two}" 2>&1) || true
  [[ $output == *"$2"* ]] || { echo "FAILED: $1: expected '$2', got '$output'" && exit 1; }
  echo "ok: $1"
}

# usage: overwrite OFFSET TEXT
overwrite() { printf %s "$2" | dd of="$archive" bs=1 seek="$1" conv=notrunc status=none; }

check "a newer LLVM's entry names" "$right" /opt/archives/bin/renamed

for scheme in none zstd-per-kernel; do
  start_with $scheme
  check "$scheme" "$right"
  ROCSTACK_EMULATED_GFX=gfx90a check "$scheme for gfx90a" "42 on Emulated gfx90a"
  overwrite 64 "not what was here"
  check "$scheme with damaged data" "two_gfx942.kpack is unreadable"
  start_with $scheme
  truncate --size=-20 "$archive"
  check "$scheme with half a table" "unreadable: its table of contents is malformed or cut short"
  truncate --size=100 "$archive"
  check "$scheme with no table" "unreadable: it is cut short"
done

start_with none
ln -s "$copy/bin/two" "$copy/../link"
check "paths start from the file that a link leads to" "$right" "$copy/../link"
ROCM_KPACK_PATH=$copy/nothing check "ROCM_KPACK_PATH replaces the paths" "not found: $copy/nothing"
ROCM_KPACK_DISABLE=1 check "ROCM_KPACK_DISABLE" "ROCM_KPACK_DISABLE is set"
echo "not an archive at all" >"${archive/gfx942/gfx942:xnack-}"
check "a damaged archive is passed over for a whole one" "$right"
mv "$archive" "${archive/gfx942/gfx942:xnack-}"
check "a file's name has a feature" "$right"

start_with none
mv "$archive" "$copy/moved"
check "a missing archive" "not found: $archive"
ROCSTACK_EMULATED_GFX=gfx942,gfx90a check "the target with an archive is chosen" "42 on Emulated gfx90a"
ROCM_KPACK_PATH=$copy/nothing:$copy/moved check "ROCM_KPACK_PATH" "$right"
ROCM_KPACK_PATH_PREFIX=$copy/moved check "ROCM_KPACK_PATH_PREFIX" "$right"
cp "${archive/gfx942/gfx90a}" "$archive"
check "another target's archive" "is not in $archive, under the key stage/bin/two#0"
overwrite 0 JUNK
check "another format" "it does not start with KPAK"

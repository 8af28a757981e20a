# shellcheck shell=bash
# An imitation of AMD's channels, made from Debian's ROCm 7.2 and served on loopback. Source common.sh first.
# shellcheck disable=SC2154 # common.sh sets root, target and tools

imitation=$target/tmp/imitation

# The archive that mmdebstrap would use. Nothing is downloaded.
default_mirror() {
  local answer
  answer=$(mktemp)
  bootstrap --variant=extract --mode=chrootless --skip=update --skip=check/chrootless \
    --setup-hook="cat \"\$1/etc/apt/sources.list\" >'$answer'" forky /dev/null
  grep -om 1 'http[^ ]*' "$answer"
  rm "$answer"
}

# Unpacks Debian's packages, unless that has been done. Remove the folder to take newer ones.
fetch_debians_rocm() {
  [[ ! -e $imitation/debian ]] || return 0
  say "unpacking Debian's ROCm"
  local mirror=${ROCSTACK_APT_MIRROR:-$(default_mirror)}
  local packages=hipcc,libamdhip64-dev,libamd-comgr-dev,libhsa-runtime-dev,librocm-smi-dev,rocminfo,librccl-dev
  rm -rf "$imitation"
  mkdir -p "$imitation/unpacking"
  # Unpacked from a tar archive, the files are this user's.
  bootstrap --variant=extract --aptopt='APT::Default-Release "experimental"' \
    --include="$packages,llvm-22-dev,libclang-22-dev" forky - \
    "deb $mirror forky main" "deb $mirror experimental main" | tar -x -C "$imitation/unpacking" ./usr
  mv "$imitation/unpacking" "$imitation/debian"
}

# Makes $imitation/site, unless the same scripts have made it before.
make_imitation() {
  local scripts=$root/tests/amd/imitation stamp
  fetch_debians_rocm
  stamp=$(cat "$scripts"/*.py | sha256sum)
  [[ ! -e $imitation/stamp || $(<"$imitation/stamp") != "$stamp" ]] || return 0
  say "making the imitation"
  rm -rf "$imitation"/{stamp,parts,site,runs}
  # AMD's index has what its source archive needs to build.
  "$tools/amd/bin/python" -m pip download --quiet --disable-pip-version-check \
    --dest "$imitation/site/rocm/whl-next/setuptools" setuptools
  "$tools/amd/bin/python" -B "$scripts/imitate.py" "$imitation"/{debian,parts,site}
  echo "$stamp" >"$imitation/stamp"
}

# Sets $site to the imitation's URL. The server ends with the script. Its port is fixed, since a lock records URLs.
serve_imitation() {
  local port=${ROCSTACK_TEST_PORT:-18429}
  "$tools/amd/bin/python" -m http.server --bind 127.0.0.1 --directory "$imitation/site" "$port" &>"$imitation/server.log" &
  server=$!
  trap 'kill "$server"' EXIT
  site=http://127.0.0.1:$port
  for _ in {1..50}; do
    sleep 0.2
    kill -0 "$server" || fail "the server did not start. ROCSTACK_TEST_PORT chooses another port than $port."
    if curl --silent --fail --noproxy '*' --output /dev/null "$site/rocm/core/tarball/"; then return; fi
  done
  fail "the server at $site does not answer"
}

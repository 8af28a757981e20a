# shellcheck shell=bash
# Paths and helpers that every script shares. Source it first, before any `cd` or `shift`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[[ -z ${CARGO_TARGET_DIR-} ]] || CARGO_TARGET_DIR=$(realpath -ms "$CARGO_TARGET_DIR")
target=${CARGO_TARGET_DIR:-$root/target}
# scripts/setup puts what it takes from PyPI, conda-forge and crates.io in folders under this one.
# shellcheck disable=SC2034 # for the calling script
tools=$target/tools
invocation=("$0" "$@")
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  say "$*"
  exit 1
}

# usage: expect WHAT GOT EXPECTED
expect() {
  [[ $2 == "$3" ]] || fail "$1: expected '$3', got '$2'"
  say "ok: $1"
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Prints the comment that opens a script.
print_header() { sed -n '1d; /^#/!q; s/^# \?//p' "$1"; }

# usage: header_field SCRIPT NAME
header_field() { print_header "$1" | sed -n "s/^$2: //p"; }

# The suites that CI runs, in the order of the steps in their headers.
ci_suites() {
  local suite
  for suite in "$root"/scripts/suites/*; do echo "$(header_field "$suite" ci) ${suite##*/}"; done |
    sed -n 's/^step //p' | sort -n | cut -d ' ' -f 2
}

oldest_rust() { sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml"; }

is_rust_recent() {
  printf '%s\n' "$(oldest_rust)" "$(RUSTUP_AUTO_INSTALL=0 cargo --version 2>/dev/null | cut -d ' ' -f 2)" |
    sort --check=quiet --version-sort
}

# Switches to rustup's stable toolchain if the default one is too old. Fails if neither will do.
choose_rust() {
  is_rust_recent && return
  PATH=$HOME/.cargo/bin:$PATH
  [[ $(rustup toolchain list 2>/dev/null) == *stable-* ]] || return
  export RUSTUP_TOOLCHAIN=stable
  is_rust_recent
}

# usage: has_docker_group [USER]. With no USER, it asks about this process, which keeps the groups of its login.
has_docker_group() { [[ " $(id -nG "$@" 2>/dev/null) " == *" docker "* ]]; }

is_docker_group_pending() { ((EUID != 0)) && ! has_docker_group && has_docker_group "$(id -un)"; }

# usage: set_up NAME...
# Runs scripts/setup. If the user has joined the docker group since logging in, the calling script starts again with it.
set_up() {
  "$root/scripts/setup" "$@"
  choose_rust
  if is_docker_group_pending; then exec sg docker -c "${invocation[*]@Q}"; fi
}

# mmdebstrap, with Debian's keys, and with the settings by which this machine's apt reaches its mirror.
bootstrap() {
  local options
  mapfile -t options < <(apt-config dump --no-empty Acquire::Check-Valid-Until Acquire::http Acquire::https)
  mmdebstrap --quiet --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${options[@]/#/--aptopt=}" "$@"
}

# Rewrites a copy of recipes/rocm7.yaml to take Debian's Open MPI, and to run two of RCCL's own tests.
shorten_rocm7() {
  sed -i -e '/^  openmpi:/,/^  collbench:/c\  openmpi: {needs: [runtime], packages: [openmpi-bin]}\n  collbench:' \
    -e '/^  toolchain:/,/packages:/s/needs: .*/needs: [openmpi]/; s/libucx-dev/libopenmpi-dev/' \
    -e 's/--gtest_filter=.*/--gtest_filter=AllReduce.InPlace:AllToAllv.OutOfPlace/' "$1"
}

# Compiles a test target, and prints its path.
test_binary() {
  cargo test --locked --manifest-path "$root/Cargo.toml" --test "$1" --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"kind":\["test"\].*"executable":"\([^"]*\)".*/\1/p'
}

# Sets $rocstack, to the build that the tests share, unless $ROCSTACK names another.
build_debug() {
  [[ -n ${ROCSTACK-} ]] || cargo test --locked --manifest-path "$root/Cargo.toml" --test e2e --no-run
  # shellcheck disable=SC2034 # for the calling script
  rocstack=${ROCSTACK:-$target/debug/rocstack}
}

# Sets $rocstack, to a release build, unless $ROCSTACK names another.
build_release() {
  if [[ -z ${ROCSTACK-} ]]; then
    say "compiling rocstack"
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
  fi
  # shellcheck disable=SC2034 # for the calling script
  rocstack=${ROCSTACK:-$target/release/rocstack}
}

# Makes a crate of tests/fuzz in $target/fuzz. It gets rocstack's lock, dev profile and dev-dependencies, so that cargo
# gives both crates' dependencies the same versions, flags and features, and compiles them once.
lay_out_fuzz_crate() {
  local manifest
  manifest=$(<"$root/tests/fuzz/manifest.toml")
  mkdir -p "$target/fuzz"
  cp "$root/Cargo.lock" "$target/fuzz"
  {
    echo "${manifest//@CHECKOUT@/"$root"}"
    awk '/^\[/ { copying = /^\[(profile\.dev|dev-dependencies)/ } copying' "$root/Cargo.toml"
  } >"$target/fuzz/Cargo.toml"
}

# shellcheck shell=bash
# Set-up that the scripts share. It installs only what is missing, and says so first.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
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

# usage: need PROGRAM_OR_FILE:PACKAGE...
need() {
  local item missing=()
  for item in "$@"; do
    type -P "${item%:*}" >/dev/null || [[ -e ${item%:*} ]] || missing+=("${item##*:}")
  done
  ((${#missing[@]} > 0)) || return 0
  type -P apt-get >/dev/null || fail "this needs Debian or Ubuntu, or these packages: ${missing[*]}"
  say "installing ${missing[*]}"
  # One unreachable third-party source should not stop the install.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2
}

need_rust() {
  local wanted
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  need cc:build-essential curl:curl /etc/ssl/certs/ca-certificates.crt:ca-certificates
  if printf '%s\n' "$wanted" "$(cargo --version 2>/dev/null | cut -d ' ' -f 2)" | sort --check=quiet --version-sort; then return; fi
  say "installing Rust with rustup: rocstack needs $wanted or later"
  PATH=$HOME/.cargo/bin:$PATH
  type -P rustup >/dev/null || curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain none
  rustup toolchain install stable
  export RUSTUP_TOOLCHAIN=stable
}

# The arguments are those of the calling script, which is started again if the user joins the docker group.
need_engine() {
  need docker:docker.io
  # Debian 13 has the client in a package of its own.
  need docker:docker-cli
  docker info >/dev/null 2>&1 && return
  [[ -z ${DOCKER_HOST-} ]] || fail "the engine at DOCKER_HOST does not answer"
  if ! as_root docker info >/dev/null 2>&1; then
    need dockerd:docker.io
    say "starting the Docker engine"
    as_root systemctl start docker 2>/dev/null || as_root sh -c 'setsid -f dockerd >>/var/log/dockerd.log 2>&1'
    for _ in {1..60}; do
      as_root docker info >/dev/null 2>&1 && break
      sleep 1
    done
  fi
  docker info >/dev/null 2>&1 && return
  [[ $EUID != 0 && -z ${JOINED_DOCKER-} ]] || fail "the Docker engine did not start"
  say "adding $USER to the docker group"
  as_root usermod --append --groups docker "$USER"
  JOINED_DOCKER=1 exec sg docker -c "$(printf '%q ' "$0" "$@")"
}

need_rocstack_tools() {
  need_engine "$@"
  need mmdebstrap:mmdebstrap eu-stack:elfutils git:git gpg:gnupg /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
  ((EUID == 0)) || need newuidmap:uidmap
  need_rust
}

# mmdebstrap, with Debian's keys, and with the settings by which this machine's apt reaches its mirror.
bootstrap() {
  local options
  mapfile -t options < <(apt-config dump --no-empty Acquire::Check-Valid-Until Acquire::http Acquire::https)
  mmdebstrap --quiet --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${options[@]/#/--aptopt=}" "$@"
}

# usage: need_conda FOLDER PROGRAM PACKAGE...
need_conda() {
  [[ ! -x $1/bin/$2 ]] || return 0
  type -P micromamba >/dev/null || fail "this needs micromamba, to install ${*:3} from conda-forge"
  say "installing ${*:3} in $1"
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:3}"
}

# usage: need_python FOLDER REQUIREMENT...
need_python() {
  [[ ! -e $1/installed ]] || return 0
  need python3:python3
  python3 -c 'import ensurepip' 2>/dev/null || need /nonexistent:python3-venv
  say "installing ${*:2} in $1"
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet "${@:2}"
  touch "$1/installed"
}

# What kubernetes.sh runs. Its programs go in $target/kubernetes/bin.
need_kubernetes() {
  need ip:iproute2 ps:procps openssl:openssl jq:jq skopeo:skopeo docker-registry:docker-registry containerd:containerd \
    /usr/lib/cni/bridge:containernetworking-plugins
  need_conda "$target/kubernetes" kubelet kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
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

# Sets $rocstack.
build_release() {
  say "compiling rocstack"
  cargo build --release --locked --manifest-path "$root/Cargo.toml"
  # shellcheck disable=SC2034 # for the calling script
  rocstack=$target/release/rocstack
}

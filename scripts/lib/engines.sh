# shellcheck shell=bash
# Newer engines beside this machine's own: Docker 28 with the containerd store and buildx, and Podman, from
# Debian testing in a folder. Source it as root, after hosts.sh.

: "${hosts:?}" "${target:?}" "${subnet:?}" "${prefix:?}"
engines=$target/engines

bootstrap_engines() {
  [[ -e $engines/installed ]] && return
  say "making a chroot of Debian forky with Docker and Podman in $engines"
  rm -rf --one-file-system "$engines"
  # Only unpacking the packages takes a fraction of the time of installing them.
  bootstrap --variant=extract \
    --include=base-files,dash,coreutils,util-linux,docker.io,docker-buildx,podman,runc,catatonit,procps,iptables,nftables,mount \
    forky "$engines"
  mkdir -p "$engines"/{proc,sys,dev,run,tmp,var/tmp}
  rm -rf "$engines/var/run"
  ln -s /run "$engines/var/run"
  touch "$engines"/etc/{hosts,resolv.conf}
  printf 'root:x:0:0::/root:/bin/sh\nremapped:x:900:900::/:/bin/false\n' >"$engines/etc/passwd"
  printf 'root:x:0:\nremapped:x:900:\n' >"$engines/etc/group"
  echo remapped:300000:65536 | tee "$engines/etc/subuid" >"$engines/etc/subgid"
  touch "$engines/installed"
}

# Writes $hosts/in-engines, which runs a command in that folder with this machine's network and /tmp.
# A container runtime cannot work under chroot.
prepare_engines() {
  bootstrap_engines
  cat >"$hosts/in-engines" <<END
#!/bin/sh
exec unshare --mount --propagation slave sh -ec '
  mount --bind "$engines" "$engines" && cd "$engines"
  mount -t tmpfs none run
  for folder in /proc /sys /dev /tmp; do mount --rbind \$folder .\$folder; done
  for file in /etc/hosts /etc/resolv.conf; do mount --bind \$file .\$file; done
  mkdir -p old && pivot_root . old && umount --lazy /old
  exec "\$@"' sh "\$@"
END
  chmod +x "$hosts/in-engines"
}

# Each start_ function sets $DOCKER_HOST.
start_docker28() { start_docker docker28 --feature containerd-snapshotter; }
start_remapped() { start_docker remapped --userns-remap remapped --feature containerd-snapshotter=false; }

# usage: start_docker NAME DOCKERD_FLAG...
start_docker() {
  prepare_engines
  # Told to make no bridge, it would delete docker0.
  if [[ ! -e /sys/class/net/rs$$ ]]; then
    ip link add "rs$$" up type bridge
    ip address add "$subnet.254/24" dev "rs$$"
  fi
  export DOCKER_HOST=unix://$hosts/$1.sock
  daemon "$1" "$hosts/in-engines" dockerd --host "$DOCKER_HOST" --data-root "$hosts/$1" \
    --bridge "rs$$" --iptables=false --ip6tables=false --ip-forward=false --shutdown-timeout 1 \
    --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$prefix-$1" "${@:2}"
  wait_for docker info
}

start_podman() {
  prepare_engines
  cat >"$hosts/containers.conf" <<END
[containers]
default_ulimits = []
[network]
firewall_driver = "none"
default_subnet = "$subnet.0/24"
[engine]
cgroup_manager = "cgroupfs"
# crun refuses a machine with both versions of cgroups.
runtime = "runc"
events_logger = "file"
END
  printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' >"$hosts/registries.conf"
  export DOCKER_HOST=unix://$hosts/podman.sock
  daemon podman "$hosts/in-engines" env CONTAINERS_CONF="$hosts/containers.conf" \
    CONTAINERS_REGISTRIES_CONF="$hosts/registries.conf" \
    podman --root "$hosts/podman" system service --time 0 "$DOCKER_HOST"
  wait_for docker info
  chmod 660 "$hosts/podman.sock"
}

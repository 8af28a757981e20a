# shellcheck shell=bash
# Newer engines beside this machine's own: Docker 28 with the containerd store and buildx, and Podman, from
# Debian testing in a folder. Source it as root, after hosts.sh.

: "${hosts:?}" "${target:?}" "${subnet:?}" "${prefix:?}"
engines=$target/engines

bootstrap_engines() {
  [[ -e $engines/installed ]] && return
  say "making a chroot of Debian forky with Docker and Podman in $engines"
  rm -rf --one-file-system "$engines"
  bootstrap --variant=apt \
    --include=docker.io,docker-cli,docker-buildx,podman,runc,catatonit,procps,iptables,nftables,mount,ca-certificates \
    forky "$engines"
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

# start_docker28 and start_podman set $DOCKER_HOST.
start_docker28() {
  prepare_engines
  # Told to make no bridge, it would delete docker0.
  ip link add "rs$$" up type bridge
  ip address add "$subnet.254/24" dev "rs$$"
  export DOCKER_HOST=unix://$hosts/docker28.sock
  daemon docker28 "$hosts/in-engines" dockerd --host "$DOCKER_HOST" --data-root "$hosts/docker28" \
    --bridge "rs$$" --iptables=false --ip6tables=false --ip-forward=false --shutdown-timeout 1 \
    --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$prefix-docker28" --feature containerd-snapshotter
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

# shellcheck shell=bash
# Test hosts on this machine, each a network namespace with a host name, on one switch with this one.
# Source it as root, with $hosts set to an empty folder. All that it starts stops when the script exits.

: "${hosts:?}"
# RFC 2544 keeps these addresses for tests.
subnet=198.18.$(($$ % 250))
prefix=rocstack-$$
started=()

wait_for() {
  for _ in {1..300}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  tail -n 20 "$hosts"/*.log >&2
  fail "this never succeeded: $*"
}

# usage: daemon NAME COMMAND...
daemon() {
  setsid "${@:2}" </dev/null >>"$hosts/$1.log" 2>&1 &
  started+=($!)
  echo $! >"$hosts/$1.pid"
  disown
}

stop_hosts() {
  local file namespace
  # A test may have started one of them anew.
  for file in "$hosts"/*.pid; do [[ ! -e $file ]] || started+=("$(<"$file")"); done
  kill "${started[@]}" 2>/dev/null || true
  for _ in {1..150}; do
    ps -o stat= -p "${started[*]}" 2>/dev/null | grep -qv Z || break
    sleep 0.2
  done
  ip link delete "rs$$" 2>/dev/null || true
  for namespace in /run/netns/"$prefix"-*; do [[ ! -e $namespace ]] || ip netns delete "${namespace##*/}"; done
  find /sys/fs/cgroup -depth -type d -path "*/$prefix-*" -delete 2>/dev/null || true
  rm -rf --one-file-system "$hosts"
}
trap stop_hosts EXIT

# The switch has a namespace too, out of reach of this machine's firewall.
make_switch() {
  ip netns add "$prefix-switch"
  ip -n "$prefix-switch" link add switch up type bridge
  ip link add "rs$$" up type veth peer name here netns "$prefix-switch"
  ip -n "$prefix-switch" link set here master switch up
  ip address add "$subnet.254/24" dev "rs$$"
}

# Makes nodeN at $subnet.N, and the script $hosts/on-nodeN that runs a command there.
make_host() {
  local name=node$1 namespace=$prefix-node$1
  ip netns add "$namespace"
  ip -n "$namespace" link set lo up
  ip -n "$namespace" link add fabric0 up type veth peer name "$name" netns "$prefix-switch"
  ip -n "$prefix-switch" link set "$name" master switch up
  ip -n "$namespace" address add "$subnet.$1/24" dev fabric0
  # `ip netns exec` would hide the cgroups.
  cat >"$hosts/on-$name" <<END
#!/bin/sh
exec nsenter --net=/run/netns/$namespace unshare --uts --mount --propagation slave \\
  sh -c 'hostname $name && exec "\$@"' sh "\$@"
END
  chmod +x "$hosts/on-$name"
}

# Starts a Docker engine at $hosts/nodeN.sock, by the script $hosts/dockerd-nodeN. More arguments are dockerd's.
start_engine() {
  local name=node$1
  echo '{}' >"$hosts/daemon.json"
  mkdir -p /run/containerd /run/docker
  # With /run/containerd hidden, it starts a containerd of its own.
  cat >"$hosts/dockerd-$name" <<END
#!/bin/sh
exec $hosts/on-$name sh -c 'mount -t tmpfs none /run/containerd && mount -t tmpfs none /run/docker && exec "\$@"' sh \\
  dockerd --config-file $hosts/daemon.json --data-root $hosts/$name/data --exec-root /run/docker \\
  --pidfile /run/docker/pid --host unix://$hosts/$name.sock --iptables=false --shutdown-timeout 1 \\
  --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /$prefix-$name ${*:2}
END
  chmod +x "$hosts/dockerd-$name"
  daemon "dockerd-$name" "$hosts/dockerd-$name"
}

# shellcheck shell=bash
# A real Kubernetes cluster on the test hosts of hosts.sh: a control plane with a registry, and some nodes. It has
# no DNS and no default route. Source it after hosts.sh, with the cluster's programs in PATH.

: "${hosts:?}" "${subnet:?}" "${prefix:?}"
control=$subnet.100
registry=$control:5000

admin() { kubectl --kubeconfig "$hosts/admin.yaml" --cache-dir "$hosts/kubectl-cache" "$@"; }

# usage: write_kubeconfig USER GROUP
write_kubeconfig() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$1,$1,$2" >>"$hosts/tokens.csv"
  cat >"$hosts/$1.yaml" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: $1, namespace: bench}}]
clusters: [{name: test, cluster: {server: "https://$control:6443", certificate-authority: $hosts/control.pem}}]
users: [{name: $1, user: {token: $token}}]
END
}

start_control_plane() {
  local certificate=$hosts/control.pem key=$hosts/control.key
  make_host 100
  # One key serves the API, signs its tokens, and shows the API server to the kubelets.
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=control \
    -addext "subjectAltName=IP:$control" -keyout "$key" -out "$certificate" 2>/dev/null
  write_kubeconfig admin system:masters
  write_kubeconfig user users
  daemon etcd "$hosts/on-node100" etcd --data-dir "$hosts/etcd" --unsafe-no-fsync
  daemon apiserver "$hosts/on-node100" kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$control" \
    --tls-cert-file "$certificate" --tls-private-key-file "$key" --token-auth-file "$hosts/tokens.csv" \
    --authorization-mode RBAC --allow-privileged --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-issuer https://control --service-account-key-file "$certificate" --service-account-signing-key-file "$key" \
    --kubelet-client-certificate "$certificate" --kubelet-client-key "$key" --kubelet-preferred-address-types InternalIP
  cat >"$hosts/registry.yaml" <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $hosts/registry}, delete: {enabled: true}}
http: {addr: "$registry"}
END
  daemon registry "$hosts/on-node100" docker-registry serve "$hosts/registry.yaml"
}

start_controllers() {
  local common=(--kubeconfig "$hosts/admin.yaml" --leader-elect=false --secure-port 0)
  daemon controllers "$hosts/on-node100" kube-controller-manager "${common[@]}" --root-ca-file "$hosts/control.pem" \
    --service-account-private-key-file "$hosts/control.key" --flex-volume-plugin-dir "$hosts/flex"
  daemon scheduler "$hosts/on-node100" kube-scheduler "${common[@]}"
}

# Every Pod has a container that only holds its namespaces.
push_pause_image() {
  local folder=$hosts/pause
  mkdir "$folder"
  printf '#include <unistd.h>\n#include <signal.h>\nint main(void) { signal(SIGTERM, _exit); return pause(); }\n' |
    cc -static -x c -o "$folder/pause" -
  tar -C "$folder" -cf "$folder/layer.tar" pause
  jq -n --arg layer "sha256:$(sha256sum <"$folder/layer.tar" | cut -d ' ' -f 1)" --arg architecture "$(dpkg --print-architecture)" \
    '{os: "linux", $architecture, config: {Entrypoint: ["/pause"]}, rootfs: {type: "layers", diff_ids: [$layer]}}' >"$folder/config.json"
  jq -n '[{Config: "config.json", Layers: ["layer.tar"]}]' >"$folder/manifest.json"
  tar -C "$folder" -cf "$folder/image.tar" manifest.json config.json layer.tar
  wait_for skopeo copy --dest-tls-verify=false "docker-archive:$folder/image.tar" "docker://$registry/pause:1"
}

# Each kubelet needs a root of its own, or it takes the others' Pods for orphans.
make_cgroup() {
  local hierarchy name
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    for name in $(</sys/fs/cgroup/cgroup.controllers); do echo "+$name" >/sys/fs/cgroup/cgroup.subtree_control; done
    mkdir "/sys/fs/cgroup/$1"
    return
  fi
  for hierarchy in /sys/fs/cgroup/*/; do [[ ! -e $hierarchy/cgroup.procs ]] || mkdir -p "$hierarchy$1"; done
  for name in cpus mems; do cat "/sys/fs/cgroup/cpuset/cpuset.$name" >"/sys/fs/cgroup/cpuset/$1/cpuset.$name"; done
}

# usage: start_node NUMBER OF_HOW_MANY
start_node() {
  local name=node$1 folder=$hosts/kube$1 other
  [[ -e $hosts/on-$name ]] || make_host "$1"
  make_cgroup "$prefix-kube$1"
  "$hosts/on-$name" sysctl -qw net.ipv4.ip_forward=1
  for ((other = 1; other <= $2; other++)); do
    ((other == $1)) || ip -n "$prefix-$name" route add "10.244.$other.0/24" via "$subnet.$other"
  done
  mkdir -p "$folder"/{lib,log,cni}
  touch "$folder/resolv.conf"
  jq -n --arg subnet "10.244.$1.0/24" '{cniVersion: "1.0.0", name: "pods", plugins: [{type: "bridge", isGateway: true,
    ipam: {type: "host-local", $subnet, routes: [{dst: "0.0.0.0/0"}]}}]}' >"$folder/cni/pods.conflist"
  cat >"$folder/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$registry/pause:1"
# Root in a container may lack the right to lower it.
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$folder/cni"}
registry.mirrors."$registry".endpoint = ["http://$registry"]
END
  cat >"$folder/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $hosts/control.pem}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$prefix-kube$1
failCgroupV1: false
failSwapOn: false
# These four keep it from changing this machine's settings.
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: $folder/resolv.conf
volumePluginDir: /var/lib/volume-plugins
evictionHard: {nodefs.available: 500Mi, imagefs.available: 500Mi}
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 3s
END
  # The two programs share one mount namespace, which hides this machine's own containerd.
  cat >"$folder/start" <<END
set -e
mount --make-rprivate /
mount -t tmpfs none /run
mount --bind $folder/lib /var/lib
mount --bind $folder/log /var/log
# The kubelet insists on these values, and is shown files that have them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=\$(mktemp -p /run)
  echo "\${setting#*=}" >"\$file"
  mount --bind "\$file" "/proc/sys/\${setting%=*}"
done
mount --make-rshared /
containerd --config $folder/containerd.toml &
until test -S /run/containerd/containerd.sock; do sleep 0.1; done
exec kubelet --config $folder/kubelet.yaml --kubeconfig $hosts/admin.yaml --node-ip $subnet.$1
END
  daemon "kubelet$1" "$hosts/on-$name" sh "$folder/start"
}

# A Pod's processes and shims outlive their containerd. They are known by this cluster's cgroups and namespaces.
stop_pods() {
  local namespace pids
  for _ in {1..25}; do
    mapfile -t pids < <(
      find /sys/fs/cgroup -path "*/$prefix-kube*" -name cgroup.procs -exec cat {} + 2>/dev/null
      for namespace in /run/netns/"$prefix"-node*; do ip netns pids "${namespace##*/}"; done
    )
    ((${#pids[@]} > 0)) || return 0
    kill -KILL "${pids[@]}" 2>/dev/null || true
    sleep 0.2
  done
}

# usage: has_nodes COUNT
has_nodes() {
  admin get nodes --output json | jq --exit-status --argjson count "$1" \
    '[.items[] | select(.spec.taints == null and .status.allocatable["amd.com/gpu"] == "8")] | length == $count'
}

# Starts a cluster of so many nodes, on a switch that is there already. Each node counts 8 amd.com/gpu, with which
# no device comes. $hosts/user.yaml is a user with only the shipped Role, in a namespace that is `restricted`.
start_kubernetes() {
  local node
  trap 'stop_pods; stop_hosts' EXIT
  export no_proxy=$control NO_PROXY=$control
  unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
  start_control_plane
  push_pause_image
  wait_for admin get --raw /readyz
  start_controllers
  for ((node = 1; node <= $1; node++)); do start_node "$node" "$1"; done
  admin create namespace bench >/dev/null
  admin label namespace bench pod-security.kubernetes.io/enforce=restricted >/dev/null
  admin apply --filename "${root:?}/templates/kubernetes/role.yaml" >/dev/null
  admin create rolebinding rocstack --role rocstack --user user >/dev/null
  for ((node = 1; node <= $1; node++)); do
    wait_for admin patch node "node$node" --subresource status --type merge --patch '{"status": {"capacity": {"amd.com/gpu": "8"}}}'
  done
  wait_for has_nodes "$1"
  wait_for admin get serviceaccount default
}

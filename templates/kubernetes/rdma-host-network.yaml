# For --kube-patch: RDMA over the node's own network and adapters. It has never run on an RDMA adapter.
#
# A Pod can open a device that it mounts only if it is privileged, so it also sees every GPU of its node: ask for
# all of them, with --gpus 0-7. The namespace needs the Pod Security level `privileged`.
spec:
  hostNetwork: true
  securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
  volumes:
    - {name: infiniband, hostPath: {path: /dev/infiniband}}
  containers:
    - name: bench
      securityContext: {privileged: true, allowPrivilegeEscalation: true, capabilities: null}
      volumeMounts:
        - {name: infiniband, mountPath: /dev/infiniband}

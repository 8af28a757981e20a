# For --kube-patch: RDMA through Multus and a device plugin. It has never run on an RDMA adapter. Put in the name
# of your NetworkAttachmentDefinition, once for each adapter, and your plugin's resource.
#
# RDMA locks more memory than a container runtime allows by default. IPC_LOCK lifts that limit only for root, and
# needs the Pod Security level `privileged`. If your runtime has LimitMEMLOCK=infinity, leave out both
# securityContexts.
metadata:
  annotations:
    k8s.v1.cni.cncf.io/networks: rdma,rdma
spec:
  securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
  containers:
    - name: bench
      securityContext:
        capabilities: {add: [IPC_LOCK]}
      resources:
        limits: {amd.com/nic: 2}

# All that a user of `rocstack --kube` needs in a namespace:
#
#   kubectl --namespace bench apply -f role.yaml
#   kubectl --namespace bench create rolebinding rocstack --role rocstack --user YOU
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rocstack
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods/exec, pods/attach]
    verbs: [get, create]
  # Optional. It gives the reason why a Pod does not start, where its status does not.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: boathook
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: boathook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: boathook}
subjects:
  - {kind: ServiceAccount, namespace: boathook, name: boathook}

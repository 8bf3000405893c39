apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: boathook:boathook:boathook
rules:
- apiGroups:
  - metacontroller.k8s.io
  resources:
  - compositecontrollers
  verbs:
  - list
  - watch
- apiGroups:
  - metacontroller.k8s.io
  resources:
  - compositecontrollers/status
  verbs:
  - update
- apiGroups:
  - metacontroller.k8s.io
  resources:
  - decoratorcontrollers
  verbs:
  - list
  - watch
- apiGroups:
  - metacontroller.k8s.io
  resources:
  - decoratorcontrollers/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: boathook:boathook:boathook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: boathook:boathook:boathook
subjects:
- kind: ServiceAccount
  name: boathook
  namespace: boathook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: boathook:boathook:boathook
  namespace: boathook
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: boathook:boathook:boathook
  namespace: boathook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: boathook:boathook:boathook
subjects:
- kind: ServiceAccount
  name: boathook
  namespace: boathook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: boathook:boathook:boathook
  namespace: default
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: boathook:boathook:boathook
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: boathook:boathook:boathook
subjects:
- kind: ServiceAccount
  name: boathook
  namespace: boathook

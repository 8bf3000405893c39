# A Tenant has one child, its Namespace.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: tenant
spec:
  generateSelector: true
  parentResource: {apiVersion: tenants.example.com/v1, resource: tenants}
  childResources:
    - {apiVersion: v1, resource: namespaces, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.tenant/tenant
---
# That Namespace is the parent of what is in it, so nothing is created before it exists.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: tenant-namespace
spec:
  generateSelector: true
  parentResource:
    apiVersion: v1
    resource: namespaces
    labelSelector:
      matchExpressions: [{key: tenants.example.com/tenant, operator: Exists}]
  childResources:
    - {apiVersion: v1, resource: resourcequotas, updateStrategy: {method: InPlace}}
    - {apiVersion: rbac.authorization.k8s.io/v1, resource: rolebindings, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.tenant/namespace

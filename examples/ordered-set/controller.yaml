apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ordered-set
spec:
  generateSelector: true
  parentResource:
    apiVersion: sets.example.com/v1
    resource: orderedsets
    revisionHistory:
      fieldPaths: [spec.template, spec.claim]
  childResources:
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: persistentvolumeclaims, updateStrategy: {method: OnDelete}}
    - apiVersion: v1
      resource: pods
      updateStrategy:
        method: RollingRecreate
        statusChecks:
          conditions: [{type: Ready, status: "True"}]
  hooks:
    sync:
      webhook:
        url: http://hook.ordered-set/sync
    finalize:
      webhook:
        url: http://hook.ordered-set/sync

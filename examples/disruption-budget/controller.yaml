apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: disruption-budget
spec:
  resources:
    - &workload
      apiVersion: apps/v1
      resource: deployments
      ignoreStatusChanges: true
      annotationSelector:
        matchExpressions: [{key: example.com/max-unavailable, operator: Exists}]
    - <<: *workload
      resource: statefulsets
  attachments:
    - {apiVersion: policy/v1, resource: poddisruptionbudgets, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.disruption-budget/sync
    # Without this, a budget would stay when its workload loses the annotation.
    finalize:
      webhook:
        url: http://hook.disruption-budget/sync

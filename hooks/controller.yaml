# A Note keeps its text in a ConfigMap.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: notes
spec:
  generateSelector: true
  parentResource: {apiVersion: starter.example.com/v1, resource: notes}
  childResources:
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.notes/sync

apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: things
spec:
  generateSelector: true
  readyCondition: true
  parentResource: {apiVersion: test.example.com/v1, resource: things}
  childResources:
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}, anyNamespace: true}
    - {apiVersion: v1, resource: secrets, updateStrategy: {method: Recreate}}
  hooks:
    sync:
      webhook:
        url: http://hook.invalid/sync

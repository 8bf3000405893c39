apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: hello
spec:
  generateSelector: true
  parentResource: {apiVersion: hello.example.com/v1, resource: greetings}
  childResources:
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.hello/sync

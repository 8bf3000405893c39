# The controller that every starter implements: a Note keeps its text in a ConfigMap.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notes.starter.example.com
spec:
  group: starter.example.com
  scope: Namespaced
  names: {kind: Note, plural: notes, singular: note}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [text]
              properties:
                text: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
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
---
apiVersion: starter.example.com/v1
kind: Note
metadata:
  name: first
spec:
  text: Hello

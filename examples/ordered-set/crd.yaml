apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orderedsets.sets.example.com
spec:
  group: sets.example.com
  scope: Namespaced
  names: {kind: OrderedSet, plural: orderedsets}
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
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            spec:
              type: object
              required: [template]
              properties:
                replicas: {type: integer, minimum: 0, default: 1}
                template:
                  description: A Pod template. A change rolls out from the highest ordinal down.
                  type: object
                  required: [spec]
                  x-kubernetes-preserve-unknown-fields: true
                claim:
                  description: The spec of each Pod's PersistentVolumeClaim, which it has as the volume "data".
                  type: object
                  x-kubernetes-preserve-unknown-fields: true

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretcopies.copies.example.com
spec:
  group: copies.example.com
  scope: Cluster
  names: {kind: SecretCopy, plural: secretcopies}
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
              required: [source, namespaceSelector]
              properties:
                source:
                  type: object
                  required: [namespace, name]
                  properties:
                    namespace: {type: string, minLength: 1}
                    name: {type: string, minLength: 1}
                  # A new name would delete every copy, and a typo would make none.
                  x-kubernetes-validations:
                    - {rule: self.name == oldSelf.name, message: the name cannot change}
                namespaceSelector:
                  description: A label selector for the namespaces that get a copy.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true

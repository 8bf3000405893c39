apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.tenants.example.com
spec:
  group: tenants.example.com
  scope: Cluster
  names: {kind: Tenant, plural: tenants}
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
              required: [group, quota]
              properties:
                group:
                  description: The group whose members administer the namespace.
                  type: string
                quota:
                  description: The hard limits of its ResourceQuota.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}

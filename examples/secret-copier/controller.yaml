apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: secret-copier
spec:
  generateSelector: true
  parentResource: {apiVersion: copies.example.com/v1, resource: secretcopies}
  childResources:
    - {apiVersion: v1, resource: secrets, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      version: v2
      webhook:
        url: http://hook.secret-copier/sync
    # Strict decoding, the default in v2, catches a typo in the selector before it selects everything.
    customize:
      version: v2
      webhook:
        url: http://hook.secret-copier/customize

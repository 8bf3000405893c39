apiVersion: v1
kind: Secret
metadata:
  name: api-key
  namespace: default
stringData:
  key: not-a-real-key
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {needs-api-key: "yes"}
---
apiVersion: copies.example.com/v1
kind: SecretCopy
metadata:
  name: api-key
spec:
  source: {namespace: default, name: api-key}
  namespaceSelector:
    matchLabels: {needs-api-key: "yes"}

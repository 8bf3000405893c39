apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: network-policy
spec:
  resources:
    - apiVersion: v1
      resource: namespaces
      labelSelector:
        matchLabels: {example.com/isolated: "true"}
  attachments:
    - {apiVersion: networking.k8s.io/v1, resource: networkpolicies, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.network-policy/sync
    finalize:
      webhook:
        url: http://hook.network-policy/sync

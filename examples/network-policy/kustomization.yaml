apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: network-policy
resources: [controller.yaml, ../../hooks/deploy]
images:
  - {name: runtime, newName: registry.example.com/boathook-jq, newTag: 0.1.0}
configMapGenerator:
  - name: hook
    files: [Procfile, sync.jq]

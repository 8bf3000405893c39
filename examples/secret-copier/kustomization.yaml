apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: secret-copier
resources: [crd.yaml, controller.yaml, ../../hooks/deploy]
images:
  - {name: runtime, newName: golang, newTag: 1.25-alpine}
configMapGenerator:
  - name: hook
    files: [Procfile, go.mod, main.go]

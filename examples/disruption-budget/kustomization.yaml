apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: disruption-budget
resources: [controller.yaml, ../../hooks/deploy]
images:
  - {name: runtime, newName: node, newTag: 22-alpine}
configMapGenerator:
  - name: hook
    files: [Procfile, hook.mjs]

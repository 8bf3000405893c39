apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: web-app
resources: [crd.yaml, controller.yaml, ../../hooks/deploy]
images:
  - {name: runtime, newName: python, newTag: 3.13-alpine}
configMapGenerator:
  - name: hook
    files: [Procfile, hook.py]

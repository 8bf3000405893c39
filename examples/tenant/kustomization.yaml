apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tenant
resources: [crd.yaml, controller.yaml, ../../hooks/deploy]
images:
  - {name: runtime, newName: rust, newTag: 1.95-slim}
configMapGenerator:
  - name: hook
    files: [Procfile, Cargo.lock, Cargo.toml, main.rs]

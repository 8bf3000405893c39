apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, controller.yaml]
configMapGenerator:
  - name: hook
    namespace: fleet
    files: [hook.js]
    options: {disableNameSuffixHash: true}

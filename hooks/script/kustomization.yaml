apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, controller.yaml]
configMapGenerator:
  - name: hook
    namespace: notes
    # List here each file that hook.js imports.
    files: [hook.js]
    # controller.yaml names this ConfigMap, and Boathook notices its edits by itself.
    options: {disableNameSuffixHash: true}

# Boathook with only the rights of the process itself. `boathook rbac --controllers-only` prints those of
# each controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - flow-schema.yaml
  - rbac.yaml
  - workload.yaml

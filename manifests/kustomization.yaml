# Boathook with the right to do anything, so that any controller runs. `minimal` leaves that right out.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - minimal
  - all-rights.yaml

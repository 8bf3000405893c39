# Runs a folder's Procfile in the image `runtime`, on the files of the ConfigMap `hook`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - hook.yaml

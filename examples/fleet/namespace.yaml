# Whoever can edit ConfigMaps here chooses the controller's code, so keep this namespace to its administrators.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet

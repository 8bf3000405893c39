# Each Note keeps its text in a ConfigMap.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: notes
spec:
  generateSelector: true
  # A misspelt field in the hook's reply fails the sync, instead of being dropped.
  fieldValidation: Strict
  # Each Note gets a Ready condition, for `kubectl wait` and for alerts.
  readyCondition: true
  # If a faulty hook drops many children, their deletion waits for `boathook approve`.
  deletionLimit: {count: 10, period: 10m}
  parentResource:
    apiVersion: starter.example.com/v1
    resource: notes
    # Boathook creates the CRD from this.
    schema:
      kind: Note
      spec:
        text: string | required=true
      # Each field that the hook returns in its status must be listed here.
      status:
        configMaps: integer
  # Give each kind a method. Without one, its children are never updated.
  childResources:
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      # Children are sent by namespace/name.
      version: v2
      script:
        # kustomization.yaml makes this ConfigMap for a cluster. `dev`, `render` and `test` read hook.js itself.
        configMapRef: {name: hook, namespace: notes, key: hook.js}

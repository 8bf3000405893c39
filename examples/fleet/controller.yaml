# Rolls an app out to several clusters, one after the other. Each cluster NAME needs the Secret NAME-kubeconfig in the
# FleetApp's namespace. To try it: boathook dev examples/fleet --cluster east --cluster west --fake-ready
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: fleet
spec:
  generateSelector: true
  readyCondition: true
  fieldValidation: Strict
  parentResource:
    apiVersion: fleet.example.com/v1
    resource: fleetapps
    schema:
      kind: FleetApp
      spec:
        image: string | required=true description="It listens on port 80."
        replicas: integer | default=2
        clusters: '[]string | required=true description="In the order of the rollout."'
      status:
        updatedClusters: "[]string"
  childResources:
    - {apiVersion: apps/v1, resource: deployments, anyCluster: true, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: services, anyCluster: true, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      script:
        configMapRef: {name: hook, namespace: fleet, key: hook.js}

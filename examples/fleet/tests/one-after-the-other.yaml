# The app reaches west only once it is ready in east.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: fleet.example.com/v1
  kind: FleetApp
  metadata: {name: shop}
  spec: {image: "nginx:1.27", clusters: [east, west]}
steps:
  - ready: true
    expect: [create Deployment default/shop@west]
  # So does a new image.
  - ready: true
    parent: {spec: {image: "nginx:1.28"}}
    expect: [update Deployment default/shop@east]
  - ready: true
    expect: [update Deployment default/shop@west]
  # A cluster that is dropped from the list keeps its children for as long as it is unavailable.
  - parent: {spec: {clusters: [east], replicas: 3}}
    unavailableClusters: [west]
    expect: [update Deployment default/shop@east]
  - unavailableClusters: []
    expect:
    - delete Service default/shop@west
    - delete Deployment default/shop@west

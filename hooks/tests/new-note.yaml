# This Note has no children, so it gets its ConfigMap. `boathook test --update` rewrites `expect`.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: starter.example.com/v1
  kind: Note
  metadata: {name: first}
  spec: {text: Hello}
expect:
- action: create ConfigMap default/first
  object:
    apiVersion: v1
    data:
      text: Hello
    kind: ConfigMap
    metadata:
      name: first
- action: set status of Note default/first
  status:
    conditions:
    - observedGeneration: 1
      reason: ChildrenReady
      status: "True"
      type: Ready
    configMaps: 0
    observedGeneration: 1

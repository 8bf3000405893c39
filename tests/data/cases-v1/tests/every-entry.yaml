# The hook answers with what the parent's spec holds.
apiVersion: boathook/v1
kind: Case
controller: cc/things
settles: true
parent:
  apiVersion: test.example.com/v1
  kind: Thing
  metadata: {name: p}
  spec:
    reply:
      events: [{reason: Seen, message: all of it}]
    children:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: edited}, data: {k: new}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: other}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: taken}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: late, annotations: {boathook/depends-on: ConfigMap/taken}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: marked, annotations: {boathook/deletion-policy: Orphan}}}
      - {apiVersion: v1, kind: Secret, metadata: {name: replaced}, stringData: {k: new}}
children:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: edited}, data: {k: old}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: marked}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: surplus, namespace: other}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: volume, annotations: {boathook/deletion-policy: Orphan}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: replaced}, stringData: {k: old}}
objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: taken}}
expect:
- action: add finalizer to Thing default/p
- action: mark ConfigMap default/marked
  changes:
    "metadata.annotations[boathook/deletion-policy]": Orphan
- action: let go of ConfigMap default/volume
- action: delete ConfigMap other/surplus
- action: update ConfigMap default/edited
  changes:
    data.k: new
- action: create ConfigMap other/far
  object:
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: far
- action: recreate Secret default/replaced
  changes:
    data.k: "***"
- action: set status of Thing default/p
  status:
    conditions:
    - observedGeneration: 1
      reason: ChildrenNotReady
      status: "False"
      type: Ready
    observedGeneration: 1
    seen: 5
- for: ConfigMap default/taken
  waiting: ConfigMap default/late
- event: Seen
  message: all of it
- warning: NameConflict

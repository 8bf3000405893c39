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

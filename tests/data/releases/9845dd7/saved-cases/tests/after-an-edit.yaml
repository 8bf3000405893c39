apiVersion: boathook/v1
kind: Case
controller: CompositeController/test-7
parent:
  apiVersion: test.example.com/v1
  kind: Thing
  metadata:
    creationTimestamp: "2026-12-26T12:55:00Z"
    finalizers:
    - boathook/compositecontroller-test-7
    generation: 2
    labels:
      test: test-7
    name: p
    namespace: test-7
    uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
  spec:
    children:
    - apiVersion: v1
      data:
        version: "2"
      kind: ConfigMap
      metadata:
        name: db
    - apiVersion: v1
      data:
        key: value
      kind: ConfigMap
      metadata:
        annotations:
          boathook/depends-on: ConfigMap/db
        name: app
    - apiVersion: v1
      data:
        key: value
      kind: ConfigMap
      metadata:
        name: far
        namespace: test-7-other
  status:
    conditions:
    - lastTransitionTime: "2026-12-26T12:55:01Z"
      message: ""
      observedGeneration: 1
      reason: ChildrenReady
      status: "True"
      type: Ready
    observedGeneration: 1
    seen: 4
children:
- apiVersion: v1
  data:
    key: value
  kind: ConfigMap
  metadata:
    annotations:
      metacontroller.k8s.io/last-applied-configuration: "{\"apiVersion\":\"v1\",\"data\":{\"key\":\"value\"},\"kind\":\"ConfigMap\",\"metadata\":{\"labels\":{\"controller-uid\":\"24007ce6-074c-47ae-aa33-62e3f24d33db\"},\"name\":\"far\",\"namespace\":\"test-7-other\"}}"
    creationTimestamp: "2026-12-26T12:55:01Z"
    labels:
      boathook/claim: 10e811a38a9040ddbaaa6639e20de0e5
      boathook/controller: compositecontroller-test-7
      boathook/parent: 24007ce6-074c-47ae-aa33-62e3f24d33db
      controller-uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    name: far
    namespace: test-7-other
    uid: 06436dcf-ca8d-4011-ba24-c79231efb129
- apiVersion: v1
  data:
    key: value
  kind: ConfigMap
  metadata:
    annotations:
      boathook/depends-on: ConfigMap/db
      metacontroller.k8s.io/last-applied-configuration: "{\"apiVersion\":\"v1\",\"data\":{\"key\":\"value\"},\"kind\":\"ConfigMap\",\"metadata\":{\"annotations\":{\"boathook/depends-on\":\"ConfigMap/db\"},\"labels\":{\"controller-uid\":\"24007ce6-074c-47ae-aa33-62e3f24d33db\"},\"name\":\"app\",\"namespace\":\"test-7\"}}"
    creationTimestamp: "2026-12-26T12:55:01Z"
    labels:
      controller-uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    name: app
    namespace: test-7
    ownerReferences:
    - apiVersion: test.example.com/v1
      blockOwnerDeletion: true
      controller: true
      kind: Thing
      name: p
      uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    uid: fe046a65-0176-4188-a11a-5504dcedd390
- apiVersion: v1
  data:
    version: "1"
  kind: ConfigMap
  metadata:
    annotations:
      metacontroller.k8s.io/last-applied-configuration: "{\"apiVersion\":\"v1\",\"data\":{\"version\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"labels\":{\"controller-uid\":\"24007ce6-074c-47ae-aa33-62e3f24d33db\"},\"name\":\"db\",\"namespace\":\"test-7\"}}"
    creationTimestamp: "2026-12-26T12:55:01Z"
    labels:
      controller-uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    name: db
    namespace: test-7
    ownerReferences:
    - apiVersion: test.example.com/v1
      blockOwnerDeletion: true
      controller: true
      kind: Thing
      name: p
      uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    uid: c5ef6ef6-6c7e-438f-a478-324d73ad682e
- apiVersion: v1
  data:
    key: value
  kind: ConfigMap
  metadata:
    annotations:
      metacontroller.k8s.io/last-applied-configuration: "{\"apiVersion\":\"v1\",\"data\":{\"key\":\"value\"},\"kind\":\"ConfigMap\",\"metadata\":{\"labels\":{\"controller-uid\":\"24007ce6-074c-47ae-aa33-62e3f24d33db\"},\"name\":\"dropped\",\"namespace\":\"test-7\"}}"
    creationTimestamp: "2026-12-26T12:55:01Z"
    labels:
      controller-uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    name: dropped
    namespace: test-7
    ownerReferences:
    - apiVersion: test.example.com/v1
      blockOwnerDeletion: true
      controller: true
      kind: Thing
      name: p
      uid: 24007ce6-074c-47ae-aa33-62e3f24d33db
    uid: d5db7ba0-799a-4e1a-9c28-dc5926f5e44d
objects: []
expect:
- action: delete ConfigMap test-7/dropped
- action: update ConfigMap test-7/db
  changes:
    data.version: "2"
- action: set status of Thing test-7/p
  status:
    conditions:
    - observedGeneration: 2
      reason: ChildrenReady
      status: "True"
      type: Ready
    observedGeneration: 2
    seen: 4

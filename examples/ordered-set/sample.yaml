apiVersion: sets.example.com/v1
kind: OrderedSet
metadata:
  name: store
spec:
  replicas: 3
  claim:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 1Gi}}
  template:
    spec:
      containers:
        - name: store
          image: redis:7.2
          volumeMounts: [{name: data, mountPath: /data}]

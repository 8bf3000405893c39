# A new message reaches the ConfigMap, and the children that are missing are created.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: hello.example.com/v1
  kind: Greeting
  metadata: {name: world}
  spec: {message: Good evening}
children:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: world}
    data: {message.txt: Good morning}
expect:
- action: update ConfigMap default/world
  changes:
    "data[message.txt]": Good evening
- action: create Service default/world
  object:
    apiVersion: v1
    kind: Service
    metadata:
      name: world
    spec:
      ports:
      - port: 80
        targetPort: 8080
      selector:
        greeting: world
- action: create Deployment default/world
  object:
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: world
    spec:
      replicas: 1
      selector:
        matchLabels:
          greeting: world
      template:
        metadata:
          labels:
            greeting: world
        spec:
          containers:
          - command:
            - httpd
            - -f
            - -p
            - "8080"
            - -h
            - /site
            image: busybox:1.37
            name: web
            volumeMounts:
            - mountPath: /site
              name: site
          volumes:
          - configMap:
              name: world
            name: site
- action: set status of Greeting default/world
  status:
    observedGeneration: 1
    ready: 0/1
    url: http://world.default/message.txt

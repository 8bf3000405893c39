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

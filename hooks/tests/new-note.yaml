# A Note without children gets its ConfigMap. `boathook test --update` rewrites `expect`.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: starter.example.com/v1
  kind: Note
  metadata: {name: first}
  spec: {text: Hello}

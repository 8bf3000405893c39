apiVersion: starter.example.com/v1
kind: Note
metadata:
  name: first
spec:
  text: Hello

apiVersion: hello.example.com/v1
kind: Greeting
metadata:
  name: world
spec:
  message: Hello, world!
  replicas: 2

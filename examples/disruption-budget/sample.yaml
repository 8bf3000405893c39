apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    example.com/max-unavailable: 25%
spec:
  replicas: 4
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers: [{name: web, image: "nginx:1.27"}]

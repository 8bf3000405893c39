apiVersion: fleet.example.com/v1
kind: FleetApp
metadata:
  name: shop
spec:
  image: nginx:1.27
  clusters: [east, west]

apiVersion: tenants.example.com/v1
kind: Tenant
metadata:
  name: payments
spec:
  group: payments-team
  quota: {pods: 20, requests.cpu: "4", requests.memory: 8Gi}

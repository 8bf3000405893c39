# The database waits for its password and its volume, and the rest waits for the database.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: webapp.example.com/v1
  kind: WebApp
  metadata: {name: shop}
  spec: {image: "adminer:5", migration: SELECT 1}
expect:
- action: add finalizer to WebApp default/shop
- action: create PersistentVolumeClaim default/shop-db
  object:
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      annotations:
        boathook/deletion-policy: Orphan
      name: shop-db
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 1Gi
- action: create Secret default/shop-db
  object:
    apiVersion: v1
    data:
      password: "***"
    kind: Secret
    metadata:
      annotations:
        boathook/create-only: /data/password
        boathook/deletion-policy: Orphan
      name: shop-db
- action: create Service default/shop-db
  object:
    apiVersion: v1
    kind: Service
    metadata:
      name: shop-db
    spec:
      ports:
      - port: 5432
      selector:
        app: shop-db
- action: create Service default/shop
  object:
    apiVersion: v1
    kind: Service
    metadata:
      name: shop
    spec:
      ports:
      - port: 80
        targetPort: 8080
      selector:
        app: shop
- action: set status of WebApp default/shop
  status:
    conditions:
    - observedGeneration: 1
      reason: ChildrenNotReady
      status: "False"
      type: Ready
    observedGeneration: 1
- for: Secret default/shop-db
  waiting: StatefulSet default/shop-db
- for: StatefulSet default/shop-db
  waiting: Job default/shop-migrate-e004ebd5
- for: Job default/shop-migrate-e004ebd5
  waiting: Deployment default/shop

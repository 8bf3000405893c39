# The migration waits for the database, and the app for the migration.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: webapp.example.com/v1
  kind: WebApp
  metadata: {name: shop}
  spec: {image: "adminer:5", migration: SELECT 1}
steps:
  - ready: true
    expect: [create Job default/shop-migrate-e004ebd5]
  - ready: true
    expect:
    - remove finalizer from Job default/shop-migrate-e004ebd5
    - create Deployment default/shop
  # The migration is not run again once its Job has expired.
  - delete: [{apiVersion: batch/v1, kind: Job, metadata: {name: shop-migrate-e004ebd5}}]
    expect: []
  # A new image is not rolled out before its migration has succeeded.
  - parent: {spec: {image: "adminer:6", migration: SELECT 2}}
    expect:
    - mark Deployment default/shop
    - create Job default/shop-migrate-ebbb5b33
  - ready: true
    expect:
    - remove finalizer from Job default/shop-migrate-ebbb5b33
    - update Deployment default/shop

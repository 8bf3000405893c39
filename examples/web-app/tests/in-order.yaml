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
    expect: [create Deployment default/shop]
  # A new image is not rolled out before its migration has succeeded.
  - parent: {spec: {image: "adminer:6", migration: SELECT 2}}
    expect:
    - mark Deployment default/shop
    - delete Job default/shop-migrate-e004ebd5
    - create Job default/shop-migrate-ebbb5b33
  - ready: true
    expect:
    - update Deployment default/shop

# The database waits for its password and its volume, and the rest waits for the database.
apiVersion: boathook/v1
kind: Case
parent:
  apiVersion: webapp.example.com/v1
  kind: WebApp
  metadata: {name: shop}
  spec: {image: "adminer:5", migration: SELECT 1}

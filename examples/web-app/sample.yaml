apiVersion: webapp.example.com/v1
kind: WebApp
metadata:
  name: shop
spec:
  image: adminer:5
  migration: CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY)

# The image that kustomization.yaml names. It copies from your own image of Boathook.
FROM alpine:3.22
RUN apk add --no-cache jq
COPY --from=registry.example.com/boathook:0.1.0 /usr/bin/boathook /usr/bin/

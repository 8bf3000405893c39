apiVersion: v2
name: boathook
description: Kubernetes controllers whose logic is a web hook in any language
version: 0.1.0
appVersion: 0.1.0

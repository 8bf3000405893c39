apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: web-app
spec:
  generateSelector: true
  readyCondition: true
  fieldValidation: Strict
  parentResource: {apiVersion: webapp.example.com/v1, resource: webapps}
  childResources:
    # These two outlive their WebApp, and the next one of its name takes them over.
    - {apiVersion: v1, resource: secrets, adoptExisting: true, updateStrategy: {method: InPlace}}
    - apiVersion: v1
      resource: persistentvolumeclaims
      adoptExisting: true
      updateStrategy: {method: OnDelete}
      # If a faulty release of the hook stops keeping the claim and then drops it, a person must approve that.
      confirmDeletion: true
      # The database's Pod waits for its volume by itself, so the StatefulSet need not wait for it.
      readyWhen: "@.status.phase != 'Lost'"
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: apps/v1, resource: statefulsets, updateStrategy: {method: InPlace}}
    - {apiVersion: batch/v1, resource: jobs, updateStrategy: {method: OnDelete}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook:
        url: http://hook.web-app/sync

# Gives Boathook's requests for its Lease the priority level that Kubernetes' own controllers use for theirs. Otherwise
# they queue behind the requests of every ServiceAccount, and a busy API server costs Boathook its Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: boathook-leases
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: boathook, name: boathook}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [boathook]}

{{- if .Values.flowSchema.create }}
{{- $namespace := include "boathook.namespace" . }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ printf "%s-%s-leases" $namespace (include "boathook.fullname" .) | quote }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ quote $namespace }}, name: {{ include "boathook.account" . | quote }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [{{ quote $namespace }}]}
{{- end }}

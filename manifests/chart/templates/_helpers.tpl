{{- define "boathook.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "boathook.fullname" -}}
{{- $name := include "boathook.name" . }}
{{- $usual := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "boathook.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "boathook.account" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "boathook.fullname" .) "default") }}
{{- end }}

{{- define "boathook.selector" -}}
app.kubernetes.io/name: {{ include "boathook.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It ends in the labels, so that more can follow. */}}
{{- define "boathook.metadata" -}}
metadata:
  name: {{ include "boathook.fullname" . | quote }}
  namespace: {{ include "boathook.namespace" . | quote }}
  labels:
    {{- include "boathook.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A role and its binding, from `root`, `suffix`, `namespace` and `body`. Without a namespace they are cluster-wide. */}}
{{- define "boathook.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (print (include "boathook.fullname" .root) .suffix) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
{{ toYaml .body }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - kind: ServiceAccount
    namespace: {{ include "boathook.namespace" .root | quote }}
    name: {{ include "boathook.account" .root | quote }}
{{- end }}

{{/* One rule in JSON, from a list of the group, the resources and the verbs. */}}
{{- define "boathook.rule" -}}
{{ toJson (dict "apiGroups" (list (index . 0)) "resources" (splitList " " (index . 1)) "verbs" (splitList " " (index . 2))) }}
{{- end }}

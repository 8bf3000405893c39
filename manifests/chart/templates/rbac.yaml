{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "boathook.account" . | quote }}
  namespace: {{ include "boathook.namespace" . | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.rbac.create }}

{{- /* What the process itself needs. */}}
{{- $group := "metacontroller.k8s.io" }}
{{- $watch := include "boathook.rule" (list $group "compositecontrollers decoratorcontrollers" "list watch") | fromJson }}
{{- $report := include "boathook.rule" (list $group "compositecontrollers/status decoratorcontrollers/status" "update") | fromJson }}
{{- $events := include "boathook.rule" (list "" "events" "create patch") | fromJson }}
{{- $leases := include "boathook.rule" (list "coordination.k8s.io" "leases" "get list create update patch delete") | fromJson }}
{{- include "boathook.grant" (dict "root" . "suffix" "-process" "body" (dict "rules" (list $watch $report))) }}
{{- include "boathook.grant" (dict "root" . "suffix" "-events" "namespace" "default" "body" (dict "rules" (list $events))) }}
{{- include "boathook.grant" (dict "root" . "suffix" "-leases" "namespace" (include "boathook.namespace" .) "body" (dict "rules" (list $leases))) }}

{{- /* What controllers may do. */}}
{{- $body := dict "rules" .Values.clusterRole.rules }}
{{- with .Values.clusterRole.aggregationRule }}
{{- if $.Values.namespaces }}{{ fail "clusterRole.aggregationRule and namespaces exclude each other" }}{{ end }}
{{- $body = dict "aggregationRule" . }}
{{- end }}
{{- range .Values.namespaces | default (list "") }}
{{- include "boathook.grant" (dict "root" $ "suffix" "" "namespace" . "body" $body) }}
{{- end }}

{{- /* What the users of the built-in roles may do. */}}
{{- $read := include "boathook.rule" (list $group "compositecontrollers decoratorcontrollers controllerrevisions" "get list watch") }}
{{- $write := include "boathook.rule" (list $group "controllerrevisions" "create update patch delete deletecollection") }}
{{- range $role, $rule := dict "view" $read "edit" $write }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "boathook.fullname" $ }}-aggregate-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules: [{{ $rule }}]
{{- end }}
{{- end }}

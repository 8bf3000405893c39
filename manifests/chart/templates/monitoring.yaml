{{- if or .Values.service.enabled .Values.serviceMonitor.enabled }}
{{- $ports := list }}
{{- $metrics := dict "name" "metrics" "port" 9999 "targetPort" "metrics" }}
{{- range .Values.service.ports }}
{{- $port := merge (dict) . (dict "name" (printf "port-%v" .port)) }}
{{- if or (eq $port.name "metrics") (eq (int .port) 9999) }}{{ $metrics = $port }}{{ else }}{{ $ports = append $ports $port }}{{ end }}
{{- end }}
apiVersion: v1
kind: Service
{{ include "boathook.metadata" . }}
spec:
  selector:
    {{- include "boathook.selector" . | nindent 4 }}
  ports: {{ append $ports $metrics | toJson }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "boathook.metadata" . }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "boathook.selector" . | nindent 6 }}
  endpoints:
    - {port: {{ quote $metrics.name }}, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "boathook.metadata" . }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $rules := .Files.Get "files/alerts.yaml" }}
  {{- if .Values.serviceMonitor.enabled }}
  {{- $own := printf "boathook_build_info{namespace=%q,job=%q}" (include "boathook.namespace" .) (include "boathook.fullname" .) }}
  {{- $rules = replace "boathook_build_info" $own $rules }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "boathook.metadata" . }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  boathook.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}

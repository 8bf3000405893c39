apiVersion: apps/v1
kind: Deployment
{{ include "boathook.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "boathook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "boathook.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "boathook.account" . | quote }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "boathook.selector" . | nindent 14 }}
      containers:
        - name: boathook
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: {{ kindIs "string" .Values.command | ternary (list .Values.command) .Values.command | toJson }}
          args:
            {{- /* Also for one replica: two overlap while the Deployment rolls. */}}
            - {{ .Values.sharding | ternary "--sharding" "--leader-election" }}
            - --health-probe-bind-address=:{{ .Values.probes.port }}
            {{- range .Values.namespaces }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
            {{- range .Values.commandArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env:
            {{- if kindIs "map" . }}
            {{- range $name, $value := . }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- else }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9999}
            - {name: probes, containerPort: {{ .Values.probes.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 7
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "boathook.metadata" . }}
spec:
  {{- .Values.podDisruptionBudget | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  selector:
    matchLabels:
      {{- include "boathook.selector" . | nindent 6 }}
{{- end }}

{{- $labels := merge (include "portavox.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "portavox.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "portavox.selector" . | nindent 6 }}
  # The rules expect the job names that Compose uses.
  endpoints:
    - port: http
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: portavox}
    - port: admin
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: portavox-gateway}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "portavox.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portavox.name" . }}-dashboard
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  portavox.json: {{ .Files.Get "files/portavox.json" | quote }}
{{- end }}

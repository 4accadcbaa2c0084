{{- range $pool := include "portavox.pools" . | fromJsonArray }}
{{- with .autoscaling }}{{ if .enabled }}
{{- if gt .minReplicas .maxReplicas }}{{ fail (printf "pool %s: minReplicas is above maxReplicas" $pool.name) }}{{ end }}
{{- if not (or .query $.Values.monitoring.serviceMonitor) }}
  {{- fail (printf "pool %s: autoscaling needs monitoring.serviceMonitor, or its own autoscaling.query" $pool.name) }}
{{- end }}
{{- $query := printf "sum(avg_over_time(portavox_queue_audio_seconds{namespace=%q, service=%q}[1m]))" $.Release.Namespace $pool.fullname }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $pool.fullname }}
  labels: {{- include "portavox.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $pool.fullname }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's default name for the autoscaler adds a prefix, and could exceed 63 characters.
      name: {{ $pool.fullname }}
      # Scale down slowly: a busy pool that keeps up has no queue either, and a pod takes minutes to start.
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling needs keda.prometheusAddress" $.Values.keda.prometheusAddress | quote }}
        query: {{ .query | default $query | quote }}
        threshold: {{ .waitingAudioSeconds | quote }}
        # A query that matches nothing is a fault to report, not an empty queue.
        ignoreNullValues: "false"
{{- end }}{{ end }}
{{- end }}

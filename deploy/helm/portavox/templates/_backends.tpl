{{/* The backends that haproxy.cfg routes to. */}}
{{- define "portavox.backends" -}}
{{- $pools := include "portavox.pools" . | fromJsonArray }}
{{- /* HAProxy's highest weight is 256. The fastest primary pool gets it, and so does the fastest overflow pool. */}}
{{- $fastest := dict "primary" 0 "overflow" 0 }}
{{- range $pools }}
  {{- $_ := set . "tier" (ternary "overflow" "primary" .overflow) }}
  {{- $_ = set $fastest .tier (maxf .capacity (get $fastest .tier)) }}
{{- end }}
{{- range $pools }}
  {{- $weight := max 1 (round (divf (mulf 256 .capacity) (get $fastest .tier)) 0) }}
  {{- /* Spare slots hold the pods of a rollout, or of `kubectl scale`. */}}
  {{- $slots := ternary .autoscaling.maxReplicas .replicas .autoscaling.enabled | mul 2 | add 8 }}
  {{- $address := printf "%s.%s.svc.%s:8000" .fullname $.Release.Namespace $.Values.clusterDomain }}
  {{- $_ := set . "servers" (printf "server-template %s. %d %s weight %d" .name $slots $address $weight) }}
{{- end }}
{{- range $tier := list "primary" "overflow" }}
backend {{ $tier }}
  {{- range $pools }}{{ if eq .tier $tier }}
    {{ .servers }} maxconn {{ int .connections }}
  {{- end }}{{ end }}
{{ end }}
backend sessions
    option allbackups
  {{- range $pools }}
    {{ .servers }}{{ if .overflow }} backup{{ end }}
  {{- end }}
{{- end }}

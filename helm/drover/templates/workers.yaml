{{- $worker := .Values.worker }}

{{- $args := list "worker" (printf "--master=%s" (include "drover.address" .)) "--token-file=/run/drover/worker" }}
{{- if .Values.tls.enabled }}
{{- $args = append $args (printf "--tls-ca=%s" (include "drover.caFile" .)) }}
{{- with .Values.tls.serverName }}
{{- $args = append $args (printf "--tls-server-name=%s" .) }}
{{- end }}
{{- end }}
{{- if include "drover.clientSecret" . }}
{{- $args = concat $args (list "--tls-cert=/run/drover/client.crt" "--tls-key=/run/drover/client.key") }}
{{- end }}
{{- range $key, $value := $worker.labels }}
{{- $args = append $args (printf "--label=%s=%s" $key $value) }}
{{- end }}

{{- $env := include "drover.clientEnv" (list . "read") | fromYamlArray -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drover.metadata" (list . "-worker") | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "drover.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    {{- include "drover.serverTemplate" (dict "top" . "role" "worker" "args" $args "env" $env "ports" list "data" (dict "emptyDir" dict)) | nindent 4 }}
{{- with $worker.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "drover.metadata" (list $ "-worker") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "drover.name" $ }}-worker
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- with .targetCPUUtilization }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int . }}}
    {{- end }}
    {{- with .extraMetrics }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .behavior }}
  behavior:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- if $worker.disruptionBudget.enabled }}
---
{{ include "drover.budget" (list . "worker" $worker.disruptionBudget.maxUnavailable) }}
{{- end }}

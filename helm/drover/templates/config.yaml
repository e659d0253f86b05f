{{- if .Values.config -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "drover.metadata" (list . "") | nindent 2 }}
data:
  drover.toml: {{ quote .Values.config }}
{{- end }}

{{- if not .Values.auth.existingSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "drover.tokenSecret" .) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "drover.metadata" (list . "-tokens") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- range list "admin" "submit" "read" "worker" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 43 | b64enc) $old | quote }}
  {{- end }}
{{- end }}

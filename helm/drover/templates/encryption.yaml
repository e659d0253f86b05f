{{- $secret := include "drover.keySecret" . }}
{{- if and $secret (not (.Values.encryption).existingSecret) }}
{{- $old := lookup "v1" "Secret" .Release.Namespace $secret -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "drover.metadata" (list . "-encryption") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  encryption.key: {{ dig "data" "encryption.key" (randBytes 32 | sha256sum | printf "%s\n" | b64enc) $old | quote }}
{{- end }}

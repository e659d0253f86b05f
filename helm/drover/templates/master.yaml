{{- $name := include "drover.name" . }}
{{- $persistence := .Values.master.persistence }}

{{- $args := list "--store=sqlite" "--listen=0.0.0.0:7400" "--token-file=/run/drover/admin" }}
{{- range list "submit" "read" "worker" }}
{{- $args = append $args (printf "--%s-token-file=/run/drover/%s" . .) }}
{{- end }}
{{- if .Values.tls.enabled }}
{{- $args = concat $args (list "--tls-cert=/run/drover/tls.crt" "--tls-key=/run/drover/tls.key") }}
{{- else }}
{{- $args = append $args "--allow-plaintext" }}
{{- end }}

{{- $data := dict "emptyDir" dict }}
{{- if $persistence.enabled }}
{{- $claim := $persistence.existingClaim | default (printf "%s-data" $name) }}
{{- $data = dict "persistentVolumeClaim" (dict "claimName" $claim) }}
{{- end }}

{{- $ports := list (dict "name" "grpc" "containerPort" 7400) -}}
# A StatefulSet never starts a pod while the one before may still be writing.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "drover.metadata" (list . "-master") | nindent 2 }}
spec:
  replicas: {{ .Values.master.replicas }}
  serviceName: {{ $name }}-metrics
  # With OrderedReady, a pod that cannot start would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "drover.selector" . | nindent 6 }}
      app.kubernetes.io/component: master
  template:
    {{- include "drover.serverTemplate" (dict "top" . "role" "master" "args" $args "env" "[]" "ports" $ports "data" $data) | nindent 4 }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "drover.metadata" (list . "-data") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $persistence.accessMode }}]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $persistence.size }}
{{- end }}

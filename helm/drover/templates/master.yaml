{{- $name := include "drover.name" . }}
{{- $persistence := .Values.master.persistence }}
{{- $replicated := .Values.postgresql.uri }}
{{- $onVolume := and $persistence.enabled (not $replicated) }}

{{- $args := include "drover.storeArgs" . | fromYamlArray }}
{{- $args = concat $args (list "--listen=0.0.0.0:7400" "--token-file=/run/drover/admin") }}
{{- range list "submit" "read" "worker" }}
{{- $args = append $args (printf "--%s-token-file=/run/drover/%s" . .) }}
{{- end }}
{{- if .Values.tls.enabled }}
{{- $args = concat $args (list "--tls-cert=/run/drover/tls.crt" "--tls-key=/run/drover/tls.key") }}
{{- else }}
{{- $args = append $args "--allow-plaintext" }}
{{- end }}
{{- if include "drover.clientSecret" . }}
{{- $args = append $args "--tls-client-ca=/run/drover/client-ca.crt" }}
{{- $args = append $args (printf "--tls-client-scope=%s" (.Values.tls.mutual.scope | default "none")) }}
{{- end }}

{{- /* How replicas reach the one that leads. */}}
{{- if $replicated }}
{{- $args = append $args "--advertise=$(DROVER_POD_IP):7400" }}
{{- if .Values.tls.enabled }}
{{- $args = append $args (printf "--tls-ca=%s" (include "drover.caFile" .)) }}
{{- $args = append $args (printf "--tls-server-name=%s" (include "drover.serverName" .)) }}
{{- end }}
{{- end }}

{{- $data := dict "emptyDir" dict }}
{{- if $onVolume }}
{{- $data = dict "persistentVolumeClaim" (dict "claimName" (include "drover.claim" .)) }}
{{- end }}

{{- $ports := list (dict "name" "grpc" "containerPort" 7400) -}}
# A StatefulSet never starts a pod while the one before may still be writing.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "drover.metadata" (list . "-master") | nindent 2 }}
spec:
  replicas: {{ int .Values.master.replicas }}
  serviceName: {{ $name }}-metrics
  # With OrderedReady, a pod that cannot start would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "drover.selector" . | nindent 6 }}
      app.kubernetes.io/component: master
  template:
    {{- include "drover.serverTemplate" (dict "top" . "role" "master" "args" $args "env" list "ports" $ports "data" $data) | nindent 4 }}
{{- if gt (int .Values.master.replicas) 1 }}
---
{{ include "drover.budget" (list . "master" 1) }}
{{- end }}
{{- if and $onVolume (not $persistence.existingClaim) }}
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

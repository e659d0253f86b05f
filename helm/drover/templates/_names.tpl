{{/* Short enough for the longest suffix, and for the label that a StatefulSet puts on its pods. */}}
{{- define "drover.name" -}}
{{- $name := ternary .Release.Name (printf "%s-drover" .Release.Name) (contains "drover" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 44 -}}
{{- $name = printf "%s-%s" (trunc 37 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "drover.selector" -}}
app.kubernetes.io/name: drover
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "drover.labels" -}}
{{ include "drover.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "drover-%s" .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* (list $ SUFFIX) gives what every object's metadata begins with. It ends inside `labels`. */}}
{{- define "drover.metadata" -}}
name: {{ include "drover.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "drover.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "drover.host" -}}
{{ include "drover.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "drover.address" -}}
{{ include "drover.host" . }}:{{ .Values.service.port }}
{{- end }}

{{- define "drover.claim" -}}
{{ .Values.master.persistence.existingClaim | default (printf "%s-data" (include "drover.name" .)) }}
{{- end }}

{{- define "drover.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-tokens" (include "drover.name" .)) }}
{{- end }}

{{/*
The Secret with the key for jobs' environments, or nothing if the master keeps a key on its volume.
Whoever brings their own tokens may render without a cluster, where a key made here would change every time.
*/}}
{{- define "drover.keySecret" -}}
{{- $made := ternary "" (printf "%s-encryption" (include "drover.name" .)) (not (empty .Values.auth.existingSecret)) -}}
{{ (.Values.encryption).existingSecret | default $made }}
{{- end }}

{{- define "drover.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "drover.name" .)) }}
{{- end }}

{{/* The key of the CA in that Secret, or nothing if the CA is a public one. */}}
{{- define "drover.caKey" -}}
{{ if .Values.tls.existingSecret }}{{ .Values.tls.caKey }}{{ else }}ca.crt{{ end }}
{{- end }}

{{- define "drover.caFile" -}}
{{ if include "drover.caKey" . }}/run/drover/ca.crt{{ else }}/etc/ssl/certs/ca-certificates.crt{{ end }}
{{- end }}

{{/* The name that callers inside the cluster expect in the master's certificate. */}}
{{- define "drover.serverName" -}}
{{ .Values.tls.serverName | default (include "drover.host" .) }}
{{- end }}

{{/* The Secret with the client certificate, or nothing without mutual TLS. */}}
{{- define "drover.clientSecret" -}}
{{- if (.Values.tls.mutual).enabled -}}
{{ .Values.tls.mutual.existingSecret | default (printf "%s-client-tls" (include "drover.name" .)) }}
{{- end -}}
{{- end }}

{{/* The kind of the route for a Gateway, or nothing. A Gateway that ended TLS would hide the caller's certificate. */}}
{{- define "drover.routeKind" -}}
{{- if (.Values.gateway).enabled -}}
{{ if include "drover.clientSecret" . }}TLSRoute{{ else }}GRPCRoute{{ end }}
{{- end -}}
{{- end }}

{{- $kind := include "drover.routeKind" . }}
{{- if $kind }}
{{- $name := include "drover.name" . }}
{{- $version := "v1" }}
{{- /* Older releases of the Gateway API have TLSRoute only as an experiment. */}}
{{- if and (eq $kind "TLSRoute") (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1alpha2/TLSRoute") }}
{{- $version = ternary "v1" "v1alpha2" (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute") }}
{{- end -}}
apiVersion: gateway.networking.k8s.io/{{ $version }}
kind: {{ $kind }}
metadata:
  {{- include "drover.metadata" (list . "") | nindent 2 }}
  {{- with .Values.gateway.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- toYaml .Values.gateway.parentRefs | nindent 4 }}
  hostnames: [{{ quote .Values.gateway.host }}]
  rules:
    - backendRefs:
        - {name: {{ $name }}, port: {{ .Values.service.port }}}
{{- if and (eq $kind "GRPCRoute") .Values.tls.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata:
  {{- include "drover.metadata" (list . "") | nindent 2 }}
spec:
  targetRefs:
    - {group: "", kind: Service, name: {{ $name }}}
  validation:
    hostname: {{ include "drover.serverName" . | quote }}
    {{- with ternary (printf "%s-ca" $name) .Values.gateway.caConfigMap (empty .Values.tls.existingSecret) }}
    caCertificateRefs:
      - {group: "", kind: ConfigMap, name: {{ quote . }}}
    {{- else }}
    wellKnownCACertificates: System
    {{- end }}
{{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "drover.name" . }}
{{- $host := include "drover.host" . }}
{{- $hosts := list $name (trimSuffix ".svc" $host) $host (printf "%s.cluster.local" $host) "localhost" }}
{{- if eq (include "drover.routeKind" .) "TLSRoute" }}
{{- $hosts = append $hosts .Values.gateway.host }}
{{- end }}
{{- $hosts = concat $hosts (list .Values.tls.serverName) .Values.tls.extraHosts | compact | uniq }}

{{- /* The CA is made once. The certificate is made again when its names change. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "drover.tlsSecret" .) }}
{{- $data := $old.data | default dict }}
{{- if ne (dig "metadata" "annotations" "drover/hosts" "" $old) (join "," $hosts) }}
{{- $ca := "" }}
{{- if hasKey $data "ca.key" }}
{{- $ca = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
{{- else }}
{{- $ca = genCA (printf "%s CA" $name) 3650 }}
{{- end }}
{{- $addresses := list "127.0.0.1" "::1" }}
{{- $names := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses (trimAll "[]" .) }}
{{- else }}
{{- $names = append $names . }}
{{- end }}
{{- end }}
{{- $issued := genSignedCert $name (uniq $addresses) $names 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end -}}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "drover.metadata" (list . "-tls") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    drover/hosts: {{ join "," $hosts | quote }}
data:
  {{- toYaml $data | nindent 2 }}

{{- if and (include "drover.clientSecret" .) (not .Values.tls.mutual.existingSecret) }}
{{- /* It is kept for as long as its CA is. It has no host name, so it cannot pass for a master's. */}}
{{- $client := (lookup "v1" "Secret" .Release.Namespace (include "drover.clientSecret" .)).data | default dict }}
{{- if ne (get $client "ca.crt") (get $data "ca.crt") }}
{{- $issued := genSignedCert (printf "%s client" $name) nil nil 3650 (buildCustomCert (get $data "ca.crt") (get $data "ca.key")) }}
{{- $client = dict "ca.crt" (get $data "ca.crt") "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "drover.metadata" (list . "-client-tls") | nindent 2 }}
data:
  {{- toYaml $client | nindent 2 }}
{{- end }}

{{- if eq (include "drover.routeKind" .) "GRPCRoute" }}
---
# For the BackendTLSPolicy, as not every Gateway can take a CA from a Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "drover.metadata" (list . "-ca") | nindent 2 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
{{- end }}
{{- end }}

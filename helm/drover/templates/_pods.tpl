{{/* What every pod's spec has. */}}
{{- define "drover.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{/* What every container has. */}}
{{- define "drover.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* (list $ SCOPE) gives the variables with which `drover` reaches the Service. */}}
{{- define "drover.clientEnv" -}}
{{- $top := first . -}}
- {name: DROVER_SERVER, value: {{ include "drover.address" $top | quote }}}
- {name: DROVER_TOKEN_FILE, value: /run/drover/{{ last . }}}
{{- if $top.Values.tls.enabled }}
- {name: DROVER_TLS_CA, value: {{ include "drover.caFile" $top }}}
{{- with $top.Values.tls.serverName }}
- {name: DROVER_TLS_SERVER_NAME, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

{{/* (list $ ROLE) gives the volume for /run/drover, with only the secrets that the role needs. */}}
{{- define "drover.secretsVolume" -}}
{{- $top := first . -}}
{{- $role := last . -}}
{{- $postgresql := $top.Values.postgresql -}}
{{- $scopes := dict "master" (list "admin" "submit" "read" "worker") "worker" (list "worker" "read") "test" (list "submit") -}}
{{- $files := dict -}}
{{- if eq $role "master" }}{{ $files = dict "tls.crt" "tls.crt" "tls.key" "tls.key" }}{{ end -}}
{{- if and (include "drover.caKey" $top) (or (ne $role "master") $postgresql.uri) -}}
{{- $_ := set $files "ca.crt" (include "drover.caKey" $top) -}}
{{- end -}}
name: secrets
projected:
  defaultMode: 288 # 0440
  sources:
    {{- with get $scopes $role }}
    - secret:
        name: {{ include "drover.tokenSecret" $top | quote }}
        items:
          {{- range . }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
    {{- end }}
    {{- if and $top.Values.tls.enabled $files (ne $role "copy") }}
    - secret:
        name: {{ include "drover.tlsSecret" $top | quote }}
        items:
          {{- range $path, $key := $files }}
          - {key: {{ quote $key }}, path: {{ $path }}}
          {{- end }}
    {{- end }}
    {{- if and (include "drover.keySecret" $top) (has $role (list "master" "copy")) }}
    - secret:
        name: {{ include "drover.keySecret" $top | quote }}
        items:
          - {key: encryption.key, path: encryption.key}
    {{- end }}
    {{- if and $postgresql.existingSecret (has $role (list "master" "copy")) }}
    - secret:
        name: {{ quote $postgresql.existingSecret }}
        items:
          - {key: {{ quote $postgresql.passwordKey }}, path: postgresql-password}
    {{- end }}
{{- end }}

{{/* The flags that name the store and its key. The password is a file, as `kubectl exec` would pass a variable on to jobs. */}}
{{- define "drover.storeArgs" -}}
- {{ printf "--store=%s" (.Values.postgresql.uri | default "sqlite") | quote }}
{{- if .Values.postgresql.existingSecret }}
- --store-password-file=/run/drover/postgresql-password
{{- end }}
{{- if include "drover.keySecret" . }}
- --encryption-key-file=/run/drover/encryption.key
{{- end }}
{{- end }}

{{/*
The pod template of a master or a worker. It takes a dict of: top ($), role, args (a list),
env (YAML), ports (a list) and data (the source of the data folder's volume).
*/}}
{{- define "drover.serverTemplate" -}}
{{- $values := .top.Values -}}
{{- $own := get $values .role -}}
{{- $scratch := dict "/tmp" "tmp" "/work" "work" -}}
{{- range $own.extraVolumeMounts }}{{ $_ := unset $scratch (clean .mountPath) }}{{ end -}}
metadata:
  labels:
    {{- $labels := include "drover.labels" .top | fromYaml }}
    {{- merge (dict "app.kubernetes.io/component" .role) $labels $own.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/config" (sha256sum $values.config)) $own.podAnnotations | toYaml | nindent 4 }}
spec:
  {{- include "drover.pod" .top | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $values.drainGraceSeconds $values.killGraceSeconds 15 }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
  {{- with get $own $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if and (eq .role "master") $values.postgresql.uri (not $own.topologySpreadConstraints) }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "drover.selector" .top | nindent 10 }}
          app.kubernetes.io/component: master
  {{- end }}
  containers:
    - name: {{ .role }}
      {{- include "drover.container" .top | nindent 6 }}
      args:
        {{- toYaml .args | nindent 8 }}
        - --data-dir=/var/lib/drover
        - --log-format={{ $values.logFormat }}
        - --drain-grace={{ int $values.drainGraceSeconds }}s
        - --kill-grace={{ int $values.killGraceSeconds }}s
        {{- if not (kindIs "invalid" $own.slots) }}
        - --slots={{ int $own.slots }}
        {{- end }}
        {{- range $own.extraArgs }}
        - {{ quote . }}
        {{- end }}
      {{- with concat (fromYamlArray .env) $own.extraEnv }}
      env:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        {{- append .ports (dict "name" "metrics" "containerPort" 9464) | toYaml | nindent 8 }}
      # Ten minutes, for a master that has a large backlog to read.
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        {{- toYaml $values.livenessProbe | nindent 8 }}
      {{- /* A worker is ready once it has joined a master, so a rollout that cannot join keeps old workers. */}}
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        {{- toYaml $own.resources | nindent 8 }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/drover}
        - {name: secrets, mountPath: /run/drover, readOnly: true}
        {{- if $values.config }}
        - {name: config, mountPath: /etc/drover, readOnly: true}
        {{- end }}
        {{- range $path, $name := $scratch }}
        - {name: scratch-{{ $name }}, mountPath: {{ $path }}}
        {{- end }}
        {{- with $own.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: data
      {{- toYaml .data | nindent 6 }}
    - {{ include "drover.secretsVolume" (list .top .role) | indent 6 | trim }}
    {{- if $values.config }}
    - name: config
      configMap: {name: {{ include "drover.name" .top }}}
    {{- end }}
    {{- range $scratch }}
    - {name: scratch-{{ . }}, emptyDir: {}}
    {{- end }}
    {{- with $own.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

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
{{- if include "drover.clientSecret" $top }}
- {name: DROVER_TLS_CERT, value: /run/drover/client.crt}
- {name: DROVER_TLS_KEY, value: /run/drover/client.key}
{{- end }}
{{- end }}

{{/* (list $ ROLE MAX_UNAVAILABLE) gives a disruption budget. */}}
{{- define "drover.budget" -}}
{{- $top := first . -}}
{{- $role := index . 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "drover.metadata" (list $top (printf "-%s" $role)) | nindent 2 }}
spec:
  maxUnavailable: {{ toYaml (last .) }}
  {{- /* Otherwise pods that are not ready, as while the database is down, block the drain of their nodes. */}}
  {{- if semverCompare ">=1.27.0-0" $top.Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "drover.selector" $top | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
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
    {{- if and (include "drover.clientSecret" $top) (ne $role "copy") }}
    - secret:
        name: {{ include "drover.clientSecret" $top | quote }}
        items:
          {{- if eq $role "master" }}
          - {key: ca.crt, path: client-ca.crt}
          {{- else }}
          - {key: tls.crt, path: client.crt}
          - {key: tls.key, path: client.key}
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
The pod template of a master or a worker. It takes a dict of: top ($), role, args, env and
ports (lists), and data (the source of the data folder's volume).
*/}}
{{- define "drover.serverTemplate" -}}
{{- $values := .top.Values -}}
{{- $own := get $values .role -}}
{{- $scratch := dict "/tmp" "tmp" "/work" "work" -}}
{{- range $own.extraVolumeMounts }}{{ $_ := unset $scratch (clean .mountPath) }}{{ end -}}

{{- /* The cluster autoscaler keeps a node for any emptyDir that is not named here. One with the store in it is not. */ -}}
{{- $disposable := list -}}
{{- if and (hasKey .data "emptyDir") (or (eq .role "worker") $values.postgresql.uri) }}{{ $disposable = list "data" }}{{ end -}}
{{- range $scratch }}{{ $disposable = append $disposable (printf "scratch-%s" .) }}{{ end -}}
{{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" (join "," $disposable) -}}
{{- range $key, $value := $own.podAnnotations }}{{ $_ := set $annotations $key $value }}{{ end -}}
metadata:
  labels:
    {{- $labels := include "drover.labels" .top | fromYaml }}
    {{- merge (dict "app.kubernetes.io/component" .role) $labels $own.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- set $annotations "checksum/config" (sha256sum $values.config) | toYaml | nindent 4 }}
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
        {{- /* droverd finds its memory limit itself, but a runtime may show it GPUs that are not the pod's. */}}
        {{- with get (($own.resources).limits | default dict) "nvidia.com/gpu" }}
        - --gpus={{ int . }}
        {{- end }}
        {{- if $values.allowUnconfined }}
        - --allow-unconfined
        {{- end }}
        {{- range $own.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        {{- /* If it is an IPv6 address, the image's entry point adapts the flags that have addresses. */}}
        - {name: DROVER_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        {{- with concat .env $own.extraEnv }}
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

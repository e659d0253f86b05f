{{/* Values that would do harm, refused here because the schema cannot say why. */}}
{{- with .Values }}
{{- if and (gt (int .master.replicas) 1) (not .postgresql.uri) }}
{{- fail "master.replicas must be 0 or 1: SQLite has one writer, and a second master would corrupt or split the jobs. Set postgresql.uri for failover, or worker.replicas for more slots." }}
{{- end }}
{{- with .postgresql }}
{{- if and (or .uri .existingSecret .copyFromVolume) (not (regexMatch "^postgres(ql)?://" .uri)) }}
{{- fail "postgresql.uri must begin with postgresql://." }}
{{- end }}
{{- /* A password may have any character in it, but an @ in a parameter's value ends none. */}}
{{- $uri := .uri | default "" }}
{{- $bare := regexReplaceAll "[?&][a-z_]+=[^&]*" $uri "" }}
{{- if or (regexMatch "(?i)://[^/@]*:[^/@]*@|[?&][a-z_]*(password|secret)=" $uri) (regexMatch "://.*:.*@" $bare) }}
{{- fail "postgresql.uri may not have the password, which would show in the pods' specs. Put it in postgresql.existingSecret." }}
{{- end }}
{{- if and .copyFromVolume (gt (int $.Values.master.replicas) 0) }}
{{- fail "postgresql.copyFromVolume needs master.replicas=0: no master may use either store meanwhile." }}
{{- end }}
{{- if and .copyFromVolume (not $.Values.master.persistence.enabled) }}
{{- fail "postgresql.copyFromVolume needs master.persistence.enabled: without it there is no volume to copy from." }}
{{- end }}
{{- end }}
{{- if and .postgresql.uri (not (include "drover.keySecret" $)) }}
{{- fail "postgresql.uri with auth.existingSecret needs encryption.existingSecret: the replicas must share the key for jobs' environments. Give that Secret an encryption.key: the master's /var/lib/drover/encryption.key if it has one, or else the output of `openssl rand -hex 32`." }}
{{- end }}
{{- if not (hasPrefix "ReadWriteOnce" .master.persistence.accessMode) }}
{{- fail "master.persistence.accessMode must be ReadWriteOnce or ReadWriteOncePod: a network file system corrupts SQLite's write-ahead log." }}
{{- end }}
{{- range concat .master.extraArgs .worker.extraArgs }}
{{- $flag := regexFind "^--(data-dir|store|listen|advertise|metrics-listen|drain-grace|kill-grace)(=|$)" . }}
{{- if $flag }}
{{- fail (printf "extraArgs may not have %s: the chart's volume, ports and grace period depend on it." (trimSuffix "=" $flag)) }}
{{- end }}
{{- end }}
{{- if and .ingress.enabled (not .ingress.host) }}
{{- fail "ingress.enabled needs ingress.host." }}
{{- end }}
{{- $route := include "drover.routeKind" $ }}
{{- if and $route (not (and (.gateway).host (.gateway).parentRefs)) }}
{{- fail "gateway.enabled needs gateway.host and gateway.parentRefs." }}
{{- end }}
{{- if and (eq $route "GRPCRoute") .tls.existingSecret .tls.caKey (not (.gateway).caConfigMap) }}
{{- fail "gateway.enabled with tls.existingSecret needs gateway.caConfigMap, from which the Gateway checks that certificate. If a public CA signed it, set tls.caKey to \"\"." }}
{{- end }}
{{- if (.tls.mutual).enabled }}
{{- if not .tls.enabled }}
{{- fail "tls.mutual.enabled is set, but tls.enabled is false." }}
{{- end }}
{{- if and .tls.existingSecret (not .tls.mutual.existingSecret) }}
{{- fail "tls.mutual.enabled with tls.existingSecret needs tls.mutual.existingSecret: the chart has no CA with which to sign the workers' certificate." }}
{{- end }}
{{- if and .postgresql.uri .tls.mutual.existingSecret (not .tls.existingSecret) }}
{{- fail "postgresql.uri with tls.mutual.existingSecret needs tls.existingSecret: replicas present the master's certificate to each other, so one of your CAs must have signed it." }}
{{- end }}
{{- if .ingress.enabled }}
{{- fail "An Ingress ends TLS, so with tls.mutual.enabled the master would refuse it. Use gateway.enabled or service.type." }}
{{- end }}
{{- end }}
{{- if .networkPolicy.enabled }}
{{- if and (or $route .ingress.enabled (ne .service.type "ClusterIP")) (not .networkPolicy.clients) }}
{{- fail "networkPolicy.clients is empty, so the policy would shut out all who come through the Gateway, Ingress, node port or load balancer." }}
{{- end }}
{{- if and .serviceMonitor.enabled (not .networkPolicy.scrapers) }}
{{- fail "networkPolicy.scrapers is empty, so the policy would shut out the Prometheus that serviceMonitor.enabled is for." }}
{{- end }}
{{- end }}
{{- if and .tls.existingSecret (not .tls.enabled) }}
{{- fail "tls.existingSecret is set, but tls.enabled is false." }}
{{- end }}
{{- with .worker.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "worker.autoscaling.minReplicas is above maxReplicas." }}
{{- end }}
{{- if not (or .targetCPUUtilization .extraMetrics) }}
{{- fail "worker.autoscaling needs targetCPUUtilization or extraMetrics." }}
{{- end }}
{{- if and .targetCPUUtilization (not (dig "resources" "requests" "cpu" "" $.Values.worker)) }}
{{- fail "worker.autoscaling.targetCPUUtilization needs worker.resources.requests.cpu." }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

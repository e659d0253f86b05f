{{- if .Values.postgresql.copyFromVolume }}
{{- $master := .Values.master -}}
{{- /* The volume is writable, for the lock and for drover.db.copied, which bars SQLite from then on. */ -}}
# It fails and tries again for as long as the old master holds the data folder.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "drover.metadata" (list . "-copy") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    metadata:
      labels:
        {{- include "drover.labels" . | nindent 8 }}
        app.kubernetes.io/component: copy
    spec:
      {{- include "drover.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- with $master.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: copy
          {{- include "drover.container" . | nindent 10 }}
          args:
            - droverd
            - copy
            - --data-dir=/var/lib/drover
            {{- include "drover.storeArgs" . | nindent 12 }}
          env:
            {{- toYaml $master.extraEnv | nindent 12 }}
          resources:
            {{- toYaml $master.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/drover}
            - {name: secrets, mountPath: /run/drover, readOnly: true}
            {{- with $master.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "drover.claim" . | quote }}}
        - {{ include "drover.secretsVolume" (list . "copy") | indent 10 | trim }}
        {{- with $master.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

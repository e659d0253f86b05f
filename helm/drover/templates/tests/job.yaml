# `helm test` runs a job through the Service, with a token and TLS as any client would.
apiVersion: v1
kind: Pod
metadata:
  {{- include "drover.metadata" (list . "-test") | nindent 2 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "drover.pod" . | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  containers:
    - name: test
      {{- include "drover.container" . | nindent 6 }}
      # A built-in task, so that it passes under allow_commands = false too.
      args:
        - sh
        - -ec
        - |
          until drover workers; do sleep 2; done
          id=$(drover submit --task noop --label from=helm-test)
          drover wait --timeout 2m "$id" || { drover why "$id"; drover cancel "$id"; exit 1; }
      env:
        {{- include "drover.clientEnv" (list . "submit") | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
      volumeMounts:
        - {name: secrets, mountPath: /run/drover, readOnly: true}
  volumes:
    - {{ include "drover.secretsVolume" (list . "test") | indent 6 | trim }}

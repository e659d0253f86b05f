apiVersion: v1
kind: Service
metadata:
  {{- include "drover.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "drover.selector" . | nindent 4 }}
    app.kubernetes.io/component: master
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ ternary "https" "kubernetes.io/h2c" .Values.tls.enabled }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "drover.metadata" (list $ "") | nindent 2 }}
  annotations:
    {{- /* A wait is silent until it ends, and a Schedule may be 32 MiB. */}}
    {{- $nginx := dict
          "nginx.ingress.kubernetes.io/backend-protocol" (ternary "GRPCS" "GRPC" $.Values.tls.enabled)
          "nginx.ingress.kubernetes.io/proxy-body-size" "0"
          "nginx.ingress.kubernetes.io/proxy-read-timeout" "3600" }}
    {{- mergeOverwrite $nginx .annotations | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "drover.name" $ }}
                port: {name: grpc}
{{- end }}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "drover.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "drover.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7400}]
      from:
        - podSelector:
            matchLabels:
              {{- include "drover.selector" $ | nindent 14 }}
        {{- with .clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* An empty `from` would let everyone in. */}}
    {{- with .scrapers }}
    - ports: [{port: 9464}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}

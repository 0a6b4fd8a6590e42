{{- $main := include "trimtab.main" . | fromYaml }}
{{- $monitor := .Values.serviceMonitor }}
{{- if and (or .Values.service.enabled $monitor.enabled) (not $main.cron) }}
apiVersion: v1
kind: Service
{{ include "trimtab.metadata" (list . $main.name .Release.Namespace) }}
spec:
  clusterIP: None
  {{- /* A pod that is not ready is the one whose metrics matter. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "trimtab.selector" . | nindent 4 }}
    app.kubernetes.io/component: main
  ports:
    - name: https
      port: {{ get $main.flags "secure-port" | int | default "" | required "metrics need a secure-port other than 0" }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "trimtab.metadata" (list . $main.name ($monitor.namespace | default .Release.Namespace)) }}
    {{- with $monitor.additionalLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "trimtab.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      {{- /* The label `namespace` of an eviction is the evicted pod's. */}}
      honorLabels: true
      {{- if $main.schedules }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      tlsConfig:
        insecureSkipVerify: {{ $monitor.insecureSkipVerify }}
        {{- with $monitor.serverName }}
        serverName: {{ quote . }}
        {{- end }}
      {{- range $key := list "interval" "relabelings" "metricRelabelings" }}
      {{- with get $monitor $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}

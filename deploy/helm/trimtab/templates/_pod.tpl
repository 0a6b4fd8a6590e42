{{/* A pod template. Takes the root context and a process. */}}
{{- define "trimtab.pod" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $process := last . -}}
{{- $main := eq $process.component "main" -}}
metadata:
  labels:
    {{- include "trimtab.labels" $root | nindent 4 }}
    app.kubernetes.io/component: {{ $process.component }}
    {{- with $values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    {{- if and $main $process.flags.config }}
    {{- /* A changed policy is reloaded, but a changed scheduler configuration needs a new pod. */}}
    checksum/scheduler-config: {{ toJson $values.schedulerConfig | sha256sum | quote }}
    {{- end }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  serviceAccountName: {{ include "trimtab.account" $process | quote }}
  restartPolicy: {{ if $process.cron }}Never{{ else }}Always{{ end }}
  securityContext: {{ toJson $values.podSecurityContext }}
  {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" }}
  {{- with get $values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: trimtab
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [trimtab, {{ $process.command }}]
      args:
        {{- range $flag, $value := $process.flags }}
        {{- if kindIs "invalid" $value }}
        - {{ printf "--%s" $flag | quote }}
        {{- else }}
        - {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
        {{- end }}
        {{- end }}
      {{- with $process.settings.env }}
      env: {{ toJson . }}
      {{- end }}
      resources: {{ toJson $process.settings.resources }}
      securityContext: {{ toJson $values.securityContext }}
      {{- with index $process.flags "secure-port" | int }}
      ports:
        - {name: https, containerPort: {{ . }}}
      startupProbe:
        httpGet: {path: /livez, port: https, scheme: HTTPS}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /livez, port: https, scheme: HTTPS}
        periodSeconds: 20
        timeoutSeconds: 10
      readinessProbe:
        httpGet: {path: /readyz, port: https, scheme: HTTPS}
        periodSeconds: 10
        timeoutSeconds: 10
      {{- end }}
      {{- if $main }}
      volumeMounts:
        - {name: config, mountPath: /etc/trimtab, readOnly: true}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ quote $process.name }}}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
      {{- end }}
{{- end -}}

{{- $name := include "plimsoll.autoscaler" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" (list . $name) }}
data:
  provider.yaml: |
    address: {{ include "plimsoll.host" . }}:8086
    cert: /etc/tls/tls.crt
    key: /etc/tls/tls.key
    cacert: /etc/tls/ca.crt

{{- if .Values.autoscaler.enabled }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "plimsoll.metadata" (list . $name) }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
      app.kubernetes.io/component: autoscaler
  template:
    metadata:
      labels:
        {{- include "plimsoll.labels" . | nindent 8 }}
        app.kubernetes.io/component: autoscaler
      annotations:
        # It reads its certificate only when it starts.
        {{- if eq .Values.tls.source "chart" }}
        checksum/tls: {{ include "plimsoll.caChecksum" . | quote }}
        {{- else }}
        checksum/tls: {{ .Values.tls.source }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "plimsoll.podSettings" . | nindent 6 }}
      containers:
        - name: cluster-autoscaler
          image: {{ printf "%s:%s" .Values.autoscaler.image.repository (include "plimsoll.autoscalerTag" .) | quote }}
          command: [/cluster-autoscaler]
          args:
            - --cloud-provider=externalgrpc
            - --cloud-config=/etc/plimsoll/provider.yaml
            - --namespace={{ .Release.Namespace }}
            - --address=:8085
            {{- $minor := include "plimsoll.autoscalerTag" . | regexFind "1\\.[0-9]+" | trimPrefix "1." | atoi }}
            {{- if ge $minor 32 }}
            # Otherwise it keeps a server that never joins, since the group's minimum is then its size.
            - --force-delete-unregistered-nodes=true
            {{- end }}
            {{- range $flag, $given := .Values.autoscaler.flags }}
            {{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
            {{- if not (kindIs "invalid" $value) }}
            {{- /* Through JSON, since Helm would print a large number with an exponent. */}}
            - {{ printf "--%s=%s" $flag (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.autoscaler.resources }}
          {{- include "plimsoll.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/plimsoll, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
{{- end }}

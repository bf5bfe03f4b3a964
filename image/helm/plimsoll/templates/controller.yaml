{{- $name := include "plimsoll.group" . }}
{{- $usesCloudConf := eq (include "plimsoll.cloudFile" .) "cloud.conf" -}}
apiVersion: v1
kind: Service
{{ include "plimsoll.metadata" (list . $name) }}
spec:
  selector:
    {{- include "plimsoll.selector" . | nindent 4 }}
    app.kubernetes.io/component: controller
  ports:
    - {name: grpc, port: 8086}
    - {name: metrics, port: 8085}
---
apiVersion: apps/v1
kind: Deployment
{{ include "plimsoll.metadata" (list . $name) }}
spec:
  replicas: 1
  # Only the leader is ready, so a rolling update would wait for ever.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "plimsoll.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      annotations:
        # It reads its configuration and its credential only when it starts.
        checksum/config: {{ toJson (list .Values.group .Values.cloud) | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "plimsoll.podSettings" . | nindent 6 }}
      containers:
        - name: plimsoll
          {{- with .Values.controller.image }}
          image: {{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) | quote }}
          {{- end }}
          args:
            - group
            - serve
            - {{ .Values.cluster | quote }}
            - --in-cluster
            - --config=/etc/plimsoll/plimsoll.toml
            {{- if $usesCloudConf }}
            - --cloud-config=/etc/openstack/cloud.conf
            {{- else if .Values.cloud.name }}
            - {{ print "--os-cloud=" .Values.cloud.name | quote }}
            {{- end }}
            {{- if .Values.management.existingSecret }}
            - {{ print "--management-kubeconfig=/etc/management/" .Values.management.existingSecretKey | quote }}
            {{- end }}
            - --listen=:8086
            - --metrics-listen=:8085
            - --health-listen=:8081
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            - --client-ca=/etc/tls/ca.crt
          env:
            {{- if not $usesCloudConf }}
            - {name: OS_CLIENT_CONFIG_FILE, value: /etc/openstack/clouds.yaml}
            {{- end }}
            {{- if .Values.cloud.caCert }}
            # OS_CACERT wins over a `cacert` that names a file on the operator's own machine.
            - {name: {{ ternary "SSL_CERT_FILE" "OS_CACERT" $usesCloudConf }}, value: /etc/plimsoll/cloud-ca.crt}
            {{- end }}
            {{- range .Values.controller.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8086}
            - {name: metrics, containerPort: 8085}
            - {name: health, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          # So that `kubectl describe pod` shows why it would not start.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.controller.resources }}
          {{- include "plimsoll.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/plimsoll, readOnly: true}
            - {name: cloud, mountPath: /etc/openstack, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- if .Values.management.existingSecret }}
            - {name: management, mountPath: /etc/management, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: cloud, secret: {secretName: {{ .Values.cloud.existingSecret | default (print $name "-cloud") | quote }}}}
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
        {{- with .Values.management.existingSecret }}
        - {name: management, secret: {secretName: {{ quote . }}}}
        {{- end }}

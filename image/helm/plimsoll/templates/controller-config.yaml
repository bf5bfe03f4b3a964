{{- $name := include "plimsoll.group" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" (list . $name) }}
data:
  plimsoll.toml: |
    [group]
    {{- range $key, $value := .Values.group }}
    {{- if not (kindIs "invalid" $value) }}
    {{ toJson $key }} = {{ include "plimsoll.toml" $value }}
    {{- end }}
    {{- end }}
  {{- with .Values.cloud.caCert }}
  cloud-ca.crt: {{ toJson . }}
  {{- end }}

{{- with .Values.cloud.cloudsYaml | default .Values.cloud.cloudConf }}
---
apiVersion: v1
kind: Secret
{{ include "plimsoll.metadata" (list $ (print $name "-cloud")) }}
data:
  {{ include "plimsoll.cloudFile" $ }}: {{ b64enc . }}
{{- end }}

{{/* The name of the controller's objects, and of the autoscaler's. */}}
{{- define "plimsoll.group" }}{{ .Release.Name }}-group{{ end }}
{{- define "plimsoll.autoscaler" }}{{ .Release.Name }}-autoscaler{{ end }}

{{/* The name that the autoscaler dials, and expects in the controller's certificate. */}}
{{- define "plimsoll.host" }}{{ include "plimsoll.group" . }}.{{ .Release.Namespace }}.svc{{ end }}

{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "plimsoll.labels" -}}
{{ include "plimsoll.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a list of the root and a name. More labels may follow it. */}}
{{- define "plimsoll.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ last . | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "plimsoll.labels" $root | nindent 4 }}
{{- end }}

{{/* Takes a list of the root and a name: a ServiceAccount, bound to the two roles of that name. */}}
{{- define "plimsoll.account" -}}
{{- $root := first . -}}
{{- $name := last . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "plimsoll.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "plimsoll.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "plimsoll.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{/* What both pods share. It meets the `restricted` Pod Security Standard. */}}
{{- define "plimsoll.podSettings" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
affinity: {{ toJson .Values.affinity }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "plimsoll.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a list of the root, an `enabled` value and a kind of Prometheus Operator's. */}}
{{- define "plimsoll.wants" -}}
{{- $enabled := toString (index . 1) -}}
{{- $hasKind := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $hasKind) }}yes{{ end -}}
{{- end }}

{{/* The credential's file: clouds.yaml or cloud.conf. */}}
{{- define "plimsoll.cloudFile" -}}
{{- with .Values.cloud -}}
{{- if .existingSecret }}{{ .existingSecretKey }}{{ else if .cloudConf }}cloud.conf{{ else }}clouds.yaml{{ end -}}
{{- end -}}
{{- end }}

{{/* A value as inline TOML. Helm's toToml would write 16 as 16.0, which is no count. */}}
{{- define "plimsoll.toml" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "plimsoll.toml" $value)) -}}
    {{- end -}}
  {{- end -}}
  { {{ join ", " $parts }} }
{{- else if kindIs "slice" . -}}
  {{- range . }}{{ $parts = append $parts (include "plimsoll.toml" .) }}{{ end -}}
  [{{ join ", " $parts }}]
{{- else -}}
  {{ toJson . }}
{{- end -}}
{{- end }}

{{/*
cluster-autoscaler embeds the scheduler of its own minor version, so the two should match. The table
has the newest patch release that the chart knows of; every minor version has a .0.
*/}}
{{- define "plimsoll.autoscalerTag" -}}
{{- $patches := dict "30" 7 "31" 5 "32" 7 "33" 6 "34" 5 "35" 2 "36" 1 -}}
{{- $minor := regexFind "^[0-9]+" .Capabilities.KubeVersion.Minor -}}
{{- .Values.autoscaler.image.tag | default (printf "v1.%s.%v" $minor (get $patches $minor | default 0)) -}}
{{- end }}

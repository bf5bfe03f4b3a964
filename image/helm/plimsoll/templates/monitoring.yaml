{{- if include "plimsoll.wants" (list . .Values.podMonitor.enabled "PodMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "plimsoll.metadata" (list . .Release.Name) }}
    {{- range $key, $value := .Values.podMonitor.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}

{{- if include "plimsoll.wants" (list . .Values.alerts.enabled "PrometheusRule") }}
{{- $ours := printf "namespace=%q" .Release.Namespace }}
{{- $logs := printf "`kubectl -n %s logs deployment/%s`" .Release.Namespace (include "plimsoll.group" .) }}
{{- $refresh := get (.Values.group | default dict) "refresh_seconds" | default 10 }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "plimsoll.metadata" (list . .Release.Name) }}
    {{- range $key, $value := .Values.alerts.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  groups:
    - name: plimsoll-group
      rules:
        - alert: PlimsollControllerNotReady
          expr: absent(plimsoll_group_read_age_seconds{ {{- $ours }}})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "no controller is ready, so nothing scales; see {{ $logs }}"
        - alert: PlimsollCloudUnread
          expr: plimsoll_group_read_age_seconds{ {{- $ours }}} > {{ add 300 $refresh }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "the cloud is down or refuses the credential; see {{ $logs }}"
        - alert: PlimsollPassesFailing
          expr: >-
            increase(plimsoll_group_passes_total{ {{- $ours }}, result="error"}[10m]) > 0
            unless ignoring (result)
            increase(plimsoll_group_passes_total{ {{- $ours }}, result="ok"}[10m]) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "every pass meets an error, which may stop growth; see {{ $logs }}"
        - alert: PlimsollMembersFailed
          expr: plimsoll_group_members{ {{- $ours }}, state="failed"} > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{ "{{ $labels.group }} has failed members; `plimsoll group show` says why" | quote }}
        - alert: PlimsollNoHeadroom
          expr: plimsoll_group_headroom{ {{- $ours }}} == 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: {{ "{{ $labels.group }} cannot grow; `plimsoll group show` names the limit" | quote }}
        {{- if .Values.autoscaler.enabled }}
        # "main" is stamped at the start of every loop, even of one that an error then ends.
        - alert: PlimsollAutoscalerStalled
          expr: absent(time() - cluster_autoscaler_last_activity{ {{- $ours }}, activity="autoscaling"} < 600)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: cluster-autoscaler is not running its loop, so nothing scales
        {{- end }}
{{- end }}

{{- /* Makes no object. It names everything that is missing, in one message. */}}
{{- $problems := list }}

{{- if not .Values.cluster }}
  {{- $problems = append $problems "name the Magnum cluster: --set cluster=NAME_OR_UUID" }}
{{- end }}

{{- $credentials := compact (list .Values.cloud.cloudsYaml .Values.cloud.cloudConf .Values.cloud.existingSecret) }}
{{- if not $credentials }}
  {{- $problems = append $problems "give a credential: --set-file cloud.cloudsYaml=clouds.yaml, or cloud.cloudConf, or cloud.existingSecret" }}
{{- else if gt (len $credentials) 1 }}
  {{- $problems = append $problems "give only one of cloud.cloudsYaml, cloud.cloudConf and cloud.existingSecret" }}
{{- end }}

{{- with .Values.cloud.cloudsYaml }}
  {{- $clouds := get (fromYaml .) "clouds" }}
  {{- if not (kindIs "map" $clouds) }}
    {{- $problems = append $problems "cloud.cloudsYaml must be the text of a clouds.yaml, not its path: use --set-file" }}
  {{- else if not (or (hasKey $clouds $.Values.cloud.name) (and (not $.Values.cloud.name) (eq (len $clouds) 1))) }}
    {{- $problems = append $problems (print "set cloud.name to one of: " (keys $clouds | sortAlpha | join ", ")) }}
  {{- end }}
{{- end }}

{{- if and .Values.cloud.cloudConf (not (contains "[global]" (lower .Values.cloud.cloudConf))) }}
  {{- $problems = append $problems "cloud.cloudConf must be the text of a cloud.conf, not its path: use --set-file" }}
{{- end }}

{{- if and .Values.autoscaler.enabled (not .Values.autoscaler.image.repository) }}
  {{- $problems = append $problems "say where your nodes pull cluster-autoscaler from: --set autoscaler.image.repository=REGISTRY/autoscaling/cluster-autoscaler" }}
{{- end }}

{{- if $problems }}
  {{- fail (print "the values are incomplete:\n- " (join "\n- " $problems)) }}
{{- end }}

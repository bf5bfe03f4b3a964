{{/* An OpenStackMachineTemplate. Takes the chart's context, a name, a flavor and the values for its volume. */}}
{{- define "server" -}}
{{- $top := index . 0 -}}
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: {{ index . 1 }}
  labels:
    cluster.x-k8s.io/cluster-name: {{ $top.Release.Name }}
spec:
  template:
    spec:
      flavor: {{ index . 2 | quote }}
      image:
        id: {{ $top.Values.machineImageId }}
      {{- with dig "machineRootVolume" "diskSize" nil (index . 3) }}
      rootVolume:
        sizeGiB: {{ . }}
      {{- end }}
{{- end }}

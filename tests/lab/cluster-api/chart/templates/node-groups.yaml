{{- range .Values.nodeGroups }}
{{- $name := printf "%s-%s" $.Release.Name .name | trunc 63 | trimSuffix "-" }}
{{- $labels := dict "cluster.x-k8s.io/cluster-name" $.Release.Name "capi.stackhpc.com/cluster" $.Release.Name }}
{{- $labels = merge $labels (dict "capi.stackhpc.com/component" "worker" "capi.stackhpc.com/node-group" .name) }}
---
{{ include "server" (list $ $name .machineFlavor $.Values.nodeGroupDefaults) }}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            node-labels: capi.stackhpc.com/node-group={{ .name }}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
  {{- if .autoscale }}
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "{{ .machineCountMin }}"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "{{ .machineCountMax }}"
  {{- end }}
spec:
  clusterName: {{ $.Release.Name }}
  {{- /* An autoscaled group's count is not Magnum's to set. */}}
  {{- if not .autoscale }}
  replicas: {{ .machineCount }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      clusterName: {{ $.Release.Name }}
      version: v{{ $.Values.kubernetesVersion }}
      bootstrap:
        configRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
          kind: KubeadmConfigTemplate
          name: {{ $name }}
      infrastructureRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: OpenStackMachineTemplate
        name: {{ $name }}
{{- end }}

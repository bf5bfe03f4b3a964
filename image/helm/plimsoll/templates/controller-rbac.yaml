{{- $name := include "plimsoll.group" . }}
{{- include "plimsoll.account" (list . $name) }}
---
# The autoscaler drains for itself, so the controller only reads Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "plimsoll.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- $repair := .Values.group.repair | default dict }}
  {{- if or $repair.enabled $repair.dry_run }}
  # A node with a local volume is not replaced.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  {{- end }}
  {{- if and $repair.enabled (not $repair.dry_run) }}
  # A repair cordons, taints and drains a node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
{{- /* Its Lease and its record are named after the cluster's UUID. An empty list allows any name. */}}
{{- $cluster := lower (.Values.cluster | default "") }}
{{- $isUuid := regexMatch "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$" $cluster }}
{{- $own := ternary (list (print "plimsoll-" $cluster)) list $isUuid }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "plimsoll.metadata" (list . $name) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ toJson $own }}
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ toJson $own }}
    verbs: [get, update]

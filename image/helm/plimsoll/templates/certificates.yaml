{{- /* The CA serves these two alone, because the controller lets in whatever it signs. */}}
{{- $group := include "plimsoll.group" . }}
{{- $autoscaler := include "plimsoll.autoscaler" . }}

{{- if eq .Values.tls.source "chart" }}
{{- $_ := include "plimsoll.caChecksum" . }}
{{- range $name, $data := dict $group .Values.certificates.server $autoscaler .Values.certificates.client }}
---
apiVersion: v1
kind: Secret
{{ include "plimsoll.metadata" (list $ (print $name "-tls")) }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}

{{- else if eq .Values.tls.source "cert-manager" }}
{{- $ca := print .Release.Name "-ca" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "plimsoll.metadata" (list . (print $ca "-root")) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "plimsoll.metadata" (list . $ca) }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 87600h
  # A renewed CA keeps its key, so that the certificates it has signed stay good.
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: {{ $ca }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "plimsoll.metadata" (list . $ca) }}
spec:
  ca: {secretName: {{ $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "plimsoll.metadata" (list . $group) }}
spec:
  secretName: {{ $group }}-tls
  dnsNames: [{{ include "plimsoll.host" . }}, localhost]
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {name: {{ $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "plimsoll.metadata" (list . $autoscaler) }}
spec:
  secretName: {{ $autoscaler }}-tls
  commonName: {{ $autoscaler }}
  # cluster-autoscaler reads it only when it starts, so the old one must long outlive a renewal.
  duration: 43800h
  renewBefore: 21900h
  usages: [digital signature, key encipherment, client auth]
  issuerRef: {name: {{ $ca }}}
{{- end }}

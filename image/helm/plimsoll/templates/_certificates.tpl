{{/*
Gives a checksum of the CA, and leaves the data of both Secrets in .Values.certificates, so that
every template sees the same ones.

Those in the cluster are kept if both are there and share a CA. Otherwise both are made anew. The
CA's key is stored nowhere, so nobody can sign a third certificate with it.
*/}}
{{- define "plimsoll.caChecksum" -}}
{{- if not .Values.certificates -}}
  {{- $server := (lookup "v1" "Secret" .Release.Namespace (print (include "plimsoll.group" .) "-tls")).data -}}
  {{- $client := (lookup "v1" "Secret" .Release.Namespace (print (include "plimsoll.autoscaler" .) "-tls")).data -}}
  {{- $serverCa := get ($server | default dict) "ca.crt" -}}
  {{- $clientCa := get ($client | default dict) "ca.crt" -}}

  {{- if or (not $serverCa) (ne $serverCa $clientCa) -}}
    {{- $days := 3650 -}}
    {{- $ca := genCA (print .Release.Name "-ca") $days -}}
    {{- /* localhost is for `kubectl port-forward`. */ -}}
    {{- $names := list (include "plimsoll.host" .) "localhost" -}}
    {{- $ours := genSignedCert (include "plimsoll.group" .) nil $names $days $ca -}}
    {{- $theirs := genSignedCert (include "plimsoll.autoscaler" .) nil nil $days $ca -}}
    {{- $server = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $ours.Cert) "tls.key" (b64enc $ours.Key) -}}
    {{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $theirs.Cert) "tls.key" (b64enc $theirs.Key) -}}
  {{- end -}}

  {{- $_ := set .Values "certificates" (dict "server" $server "client" $client) -}}
{{- end -}}
{{- get .Values.certificates.server "ca.crt" | sha256sum -}}
{{- end }}

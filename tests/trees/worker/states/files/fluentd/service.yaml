apiVersion: v1
kind: Service
metadata:
  name: fluentd
spec:
  externalName: fluentd.{{ pillar.cluster.dns.domain }}

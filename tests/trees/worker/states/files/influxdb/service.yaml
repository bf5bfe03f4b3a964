apiVersion: v1
kind: Service
metadata:
  name: influxdb
spec:
  externalName: influxdb.{{ pillar.cluster.dns.domain }}

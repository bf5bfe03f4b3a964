{% set component = name.split('/')[-1].rsplit('.', 1)[0] -%}
apiVersion: v1
kind: Pod
metadata:
  name: {{ component }}-{{ grains['host'] }}
spec:
  containers:
    - name: {{ component }}
      image: {{ pillar.cluster.registry }}/{{ component }}
      args: [--service-cluster-ip-range={{ salt['pillar.get']('cluster:service_range') }}]

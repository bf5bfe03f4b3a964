{% from 'macros.jinja' import looping_service, manifest %}

addon-dir-delete:
  file.absent:
    - name: /etc/kubernetes/addons

addon-dir-create:
  file.directory:
    - name: /etc/kubernetes/addons
    - require:
      - file: addon-dir-delete

{% for path in ['namespace.yaml', 'dns/skydns-svc.yaml', 'dns/skydns-rc.yaml'] %}
{{ manifest('addons/' ~ path) }}
{% endfor %}

{% for path, source in {'cluster-monitoring/influxdb': 'influxdb', 'fluentd-elasticsearch': 'fluentd'}.items() %}
/etc/kubernetes/addons/{{ path }}:
  file.recurse:
    - source: salt://files/{{ source }}
    - template: jinja
    - file_mode: 644
{% endfor %}

/etc/kubernetes/kube-addon-update.sh:
  file.managed:
    - source: salt://files/loop.sh
    - mode: 755

{{ looping_service('kube-addons') }}

service-kube-addon-stop:
  service.dead:
    - name: kube-addons

kube-addons:
  service.running:
    - enable: True

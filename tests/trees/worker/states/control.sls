{% from 'macros.jinja' import looping_service, manifest %}

kube-cert:
  group.present:
    - system: True

kubernetes-cert:
  cmd.script:
    - source: salt://files/make-cert.sh
    - args: /srv/kubernetes/server.cert
    - unless: test -f /srv/kubernetes/server.cert
    - require:
      - group: kube-cert

{% for id, path in [
    ('etc_etcd_dir', '/etc/etcd'),
    ('etcd_conf', '/etc/etcd/etcd.conf'),
    ('etcd_default', '/etc/default/etcd'),
    ('etcd_service_file', '/lib/systemd/system/etcd.service'),
    ('etcd_initd', '/etc/init.d/etcd'),
    ('cadvisor_manifest', '/etc/kubernetes/manifests/cadvisor.manifest'),
] %}
delete_{{ id }}:
  file.absent:
    - name: {{ path }}
{% endfor %}

{% for name in ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler'] %}
stop_{{ name }}:
  service.dead:
    - name: {{ name }}
    - enable: False
{{ manifest('manifests/%s.manifest' % name) }}
{%   if name != 'etcd' %}
/var/log/{{ name }}.log:
  file.managed:
    - mode: 644
{%   endif %}
{% endfor %}
{{ manifest('manifests/etcd-events.manifest') }}
{{ manifest('manifests/fluentd-es.yaml') }}

touch /var/log/etcd.log: cmd.run
touch /var/log/etcd-events.log: cmd.run

/var/etcd:
  file.directory:
    - user: root
    - group: root
    - mode: 700

{% for name in ['known_tokens', 'basic_auth'] %}
/srv/kubernetes/{{ name }}.csv:
  file.managed:
    - contents_pillar: cluster:admin_token
    - group: kube-cert
    - mode: 640
{% endfor %}

/usr/local/bin/kubectl:
  file.managed:
    - source: salt://files/loop.sh
    - mode: 755

master-docker-image-tags:
  file.touch:
    - name: /srv/pillar/docker-images.sls
    - makedirs: True

{{ looping_service('kube-master-addons') }}

/etc/kubernetes/admission-controls/limit-range:
  file.recurse:
    - source: salt://files/limit-range

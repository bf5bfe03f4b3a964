{% set flags = [] %}
{% for flag, value in pillar.cluster.kubelet.items() %}
{%   do flags.append('--%s=%s' % (flag, value | lower)) %}
{% endfor %}

/usr/local/bin/kubelet:
  file.managed:
    - source: /srv/release/kubelet
    - mode: 755

/lib/systemd/system/kubelet.service:
  file.managed:
    - source: salt://files/simple.service
    - template: jinja
    - context:
        command: /usr/local/bin/kubelet $DAEMON_ARGS
        environment: /etc/sysconfig/kubelet

/etc/sysconfig/kubelet:
  file.managed:
    - contents: DAEMON_ARGS="{{ flags | join(' ') }}"
    - makedirs: True

/var/lib/kubelet/kubeconfig:
  file.managed:
    - contents: {{ {'apiVersion': 'v1', 'kind': 'Config'} | json | yaml_dquote }}
    - mode: 400
    - makedirs: True

fix-service-kubelet:
  cmd.wait:
    - name: /opt/kubernetes/helpers/services reload
    - watch:
      - file: /lib/systemd/system/kubelet.service

kubelet:
  service.running:
    - enable: True
    - require:
      - service: docker
    - watch:
      - file: /usr/local/bin/kubelet
      - file: /lib/systemd/system/kubelet.service
      - file: /etc/sysconfig/kubelet

logrotate: pkg.installed

{% for name in ['kube-scheduler', 'kube-proxy', 'kubelet', 'kube-apiserver', 'kube-controller-manager',
                'kube-addons', 'docker', 'docker-containers'] %}
/etc/logrotate.d/{{ name }}:
  file.managed:
    - contents: |
        /var/log/{{ name }}.log {
            rotate 5
            size 100M
        }
    - makedirs: True
{% endfor %}

/etc/cron.hourly/logrotate:
  file.managed:
    - contents:
      - '#!/bin/sh'
      - exec logrotate /etc/logrotate.conf
    - mode: 755
    - makedirs: True

purge-old-docker-package:
  pkg.removed:
    - pkgs: [lxc-docker-1.6.2]

/var/cache/docker-install/lxc-docker-1.7.1_1.7.1_amd64.deb:
  file.managed:
    - source: {{ pillar['docker_package']['source'] }}
    - source_hash: sha256={{ pillar['docker_package']['sha256'] }}
    - makedirs: True

/usr/share/doc/docker/apache.txt:
  file.managed:
    - contents: Licensed under the Apache License, Version 2.0.
    - makedirs: True

docker-upgrade:
  pkg.installed:
    - sources:
      - lxc-docker-1.7.1: /var/cache/docker-install/lxc-docker-1.7.1_1.7.1_amd64.deb
    - require:
      - file: /var/cache/docker-install/*

/etc/sysconfig/docker:
  file.managed:
    - contents: DOCKER_OPTS="--log-level=warn"
    - makedirs: True

/lib/systemd/system/docker.service:
  file.managed:
    - source: salt://files/docker.service

fix-service-docker:
  cmd.wait:
    - name: /opt/kubernetes/helpers/services reload
    - watch:
      - file: /lib/systemd/system/docker.service

docker:
  service.running:
    - enable: True
    - watch:
      - file: /etc/sysconfig/docker
      - file: /lib/systemd/system/docker.service
      - pkg: docker-upgrade

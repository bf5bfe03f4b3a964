pkg-core:
  pkg.installed:
    - names: [glusterfs-client, nfs-common, apt-transport-https, socat, curl, python-apt]

unattended-upgrades: pkg.installed
bridge-utils: pkg.installed
ntp: pkg.installed

/etc/apt/apt.conf.d/20auto-upgrades:
  file.managed:
    - contents: APT::Periodic::Unattended-Upgrade "0";
    - require:
      - pkg: unattended-upgrades

ntp-service:
  service.running:
    - name: ntp
    - enable: True
    - watch:
      - pkg: ntp

/opt/kubernetes/helpers:
  file.directory:
    - makedirs: True

/opt/kubernetes/helpers/services:
  file.managed:
    - source: salt://files/services.sh
    - mode: 755

/etc/sysctl.d/99-salt.conf: file.touch

net.ipv4.ip_forward:
  sysctl.present:
    - value: 1

lab:
  pkgrepo.managed:
    - humanname: Lab
    - baseurl: file:///srv/rpms
    - gpgcheck: 0

plain: pkg.installed
fresh: pkg.latest
pinned:
  pkg.installed:
    - version: 1-1
    - hold: True
locked:
  pkg.installed:
    - version: 1-1
    - hold: True
kernel:
  pkg.installed:
    - version: 1-1

local-repository:
  pkgrepo.managed:
    - name: deb [trusted=yes] file:/srv/repo ./
    - file: /etc/apt/sources.list.d/local.list

tools:
  pkg.installed:
    - pkgs: [plain, ticker]
    - refresh: False
    - require:
      - pkgrepo: local-repository

pinned:
  pkg.installed:
    - version: '{{ pillar.get('pinned', 1) }}'
    - hold: True

fresh: pkg.latest

loose:
  pkg.installed:
    - sources:
      - loose: /srv/loose.deb

stale: pkg.purged

/etc/default/ticker:
  file.managed:
    - contents: PERIOD={{ pillar.get('period', 1000) }}

ticker:
  service.running:
    - enable: True
    - require:
      - pkg: tools
    - watch:
      - file: /etc/default/ticker

unwanted: service.masked

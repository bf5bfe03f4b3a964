operators:
  group.present:
    - gid: 4000

ada:
  group.present:
    - system: True
  user.present:
    - uid: 4001
    - home: /srv/ada
    - shell: /bin/sh
    - fullname: Test account
    - password: '$6$salt$hash'
    - maxdays: 90
    - groups: [ada, operators]
    - remove_groups: False
    - optional_groups: [adm, no-such-group]
    - require:
      - group: ada
      - group: operators

auditors:
  group.present:
    - members: [ada]
    - require:
      - user: ada

games: user.absent

/srv/ada/token:
  file.managed:
    - contents: secret
    - user: ada
    - group: operators
    - mode: 640

id -Gn > groups:
  cmd.run:
    - runas: ada
    - creates: /srv/ada/groups

Asia/Tokyo: timezone.system

de_DE ISO-8859-1: locale.present
de_DE: locale.system

registry:
  host.present:
    - ip: [10.9.0.1]
    - comment: the mirror
    - names: [registry, registry.example]
fd00::1:
  host.only:
    - hostnames: [six, six.example]
gone:
  host.absent:
    - ip: 10.9.0.9

trim:
  cron.present:
    - name: fstrim --all >/dev/null
    - identifier: trim
    - minute: 7
    - hour: '*/6'
    - dayweek: MON
    - comment: "Keeps the disks fast.\nA second line."
/usr/bin/warm-up:
  cron.present:
    - special: '@reboot'
    - user: deploy
/usr/bin/later:
  cron.present:
    - commented: True
MAILTO:
  cron.env_present:
    - value: root
SHELL:
  cron.env_present:
    - value: /bin/sh

bare-key:
  ssh_auth.present:
    - name: AAAAC3NzaC1lZDI1NTE5AAAAIAMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMD
    - user: deploy
    - enc: ed25519
    - options: ['command="echo a b"', no-pty]
whole-line:
  ssh_auth.present:
    - name: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE the builder
    - user: deploy
from-a-file:
  ssh_auth.present:
    - source: salt://keys.pub
    - user: deploy
    - config: /etc/ssh/keys/%u
no-key:
  ssh_auth.present:
    - name: not-base64
    - user: deploy

kernel/mm/transparent_hugepage/enabled:
  sysfs.present:
    - value: madvise
/sys/block/nvme0n1/queue/read_ahead_kb:
  sysfs.present:
    - value: 512
kernel/no_such_thing:
  sysfs.present:
    - value: 1

{% for path, priority in [('/usr/bin/cat', 20), ('/usr/bin/tac', 10), ('/usr/bin/head', 5)] %}
register {{ path }}:
  alternatives.install:
    - name: shower
    - link: /usr/local/bin/shower
    - path: {{ path }}
    - priority: {{ priority }}
{% endfor %}
choose:
  alternatives.set:
    - name: shower
    - path: /usr/bin/tac
choose-unregistered:
  alternatives.set:
    - name: shower
    - path: /usr/bin/tail

disks:
  lvm.pv_present:
    - names: [/dev/loop5, /dev/loop6, /dev/loop7]
data:
  lvm.vg_present:
    - devices: /dev/loop5
    - physicalextentsize: 2M
images:
  lvm.lv_present:
    - vgname: data
    - size: 8M
    - zero: n
scratch:
  lvm.lv_present:
    - vgname: data
    - extents: 50%FREE
    - zero: n
spare:
  lvm.vg_present:
    - devices: [/dev/loop7]

chains:
  iptables.chain_present:
    - names: [NODE, SPARE]
kubelet-port:
  iptables.append:
    - chain: NODE
    - jump: ACCEPT
    - source: 10.0.0.0/8
    - comment: the kubelet's port
    - connstate: NEW
    - dport: 10250
    - proto: tcp
node-ports:
  iptables.append:
    - chain: NODE
    - target: REJECT
    - reject-with: tcp-reset
    - protocol: tcp
    - dports: [80, '30000:32767']
    - if: not lo
    - match: [tcp]
    - tcp-flags: SYN,RST SYN
logged:
  iptables.insert:
    - chain: NODE
    - position: -1
    - match: limit
    - limit: 2/min
    - log-prefix: 'node ports: '
    - jump: LOG
use-chain:
  iptables.insert:
    - chain: INPUT
    - position: 1
    - source: '! 10.0.2.0/24'
    - jump: NODE
    - save: True
mark:
  iptables.append:
    - family: ipv6
    - table: mangle
    - chain: OUTPUT
    - jump: MARK
    - set-mark: 7
no-such-target:
  iptables.append:
    - chain: NODE
    - jump: NOWHERE
closed:
  iptables.set_policy:
    - family: ipv6
    - chain: INPUT
    - policy: DROP
    - save: /srv/rules6

rotated:
  pkgrepo.managed:
    - name: deb [signed-by=/etc/apt/keyrings/rotated.gpg] http://127.0.0.1:11371/old ./
    - file: /etc/apt/sources.list.d/rotated.list
    - key_url: http://127.0.0.1:11371/old.gpg
named:
  pkgrepo.managed:
    - name: deb [signed-by=/etc/apt/keyrings/named.gpg] http://127.0.0.1:11371/named ./
    - file: /etc/apt/sources.list.d/named.list
    - keyid: '{{ salt['file.read']('/srv/keyid') }}'
    - keyserver: 127.0.0.1

/mnt/scratch:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [nr_inodes=100]
    - mkmnt: True
/mnt/closed:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [noexec, nosuid]
    - mkmnt: True
/srv/swap: mount.swap
veth:
  kmod.present:
    - persist: True

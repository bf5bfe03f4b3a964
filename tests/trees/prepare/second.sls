Etc/UTC: timezone.system

C.UTF-8: locale.present
xx_XX.UTF-8: locale.present
language:
  locale.system:
    - name: C.UTF-8

registry:
  host.present:
    - ip: 10.9.0.2
    - clean: True
10.9.0.9:
  host.only:
    - hostnames: []

trim:
  cron.present:
    - name: fstrim /var
    - identifier: trim
    - minute: random
/usr/bin/warm-up:
  cron.absent:
    - special: '@reboot'
    - user: deploy
/usr/bin/later:
  cron.present:
    - special: '@daily'
MAILTO:
  cron.env_present:
    - value: nobody
SHELL: cron.env_absent

only-this:
  ssh_auth.manage:
    - user: deploy
    - ssh_keys:
      - no-pty ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE renamed
revoked:
  ssh_auth.absent:
    - name: AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB
    - user: deploy
    - config: /etc/ssh/keys/%u

kernel/mm/transparent_hugepage/enabled:
  sysfs.present:
    - value: sometimes

unregister:
  alternatives.remove:
    - name: shower
    - path: /usr/bin/head
shower: alternatives.auto

scratch:
  lvm.lv_absent:
    - vgname: data
spare: lvm.vg_absent
/dev/loop7: lvm.pv_absent
data:
  lvm.vg_present:
    - devices: /dev/loop5,/dev/loop6
images:
  lvm.lv_present:
    - vgname: data
    - size: 80M
smaller:
  lvm.lv_present:
    - name: images
    - vgname: data
    - extents: 2

SPARE: iptables.chain_absent
emptied:
  iptables.flush:
    - family: ipv6
    - table: mangle
kubelet-port:
  iptables.delete:
    - chain: NODE
    - jump: ACCEPT
    - source: 10.0.0.0/8
    - comment: the kubelet's port
    - connstate: NEW
    - dport: 10250
    - proto: tcp
    - save: True

rotated:
  pkgrepo.managed:
    - name: deb [signed-by=/etc/apt/keyrings/rotated.gpg] http://127.0.0.1:11371/new ./
    - file: /etc/apt/sources.list.d/rotated.list
    - key_url: http://127.0.0.1:11371/new.gpg
    - clean_file: True

/mnt/scratch:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [nr_inodes=200]
/mnt/closed:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [nosuid]
veth:
  kmod.absent:
    - persist: True

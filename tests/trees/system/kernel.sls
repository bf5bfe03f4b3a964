br_netfilter:
  kmod.present:
    - persist: True

net.bridge.bridge-nf-call-iptables:
  sysctl.present:
    - value: 1
    - require:
      - kmod: br_netfilter

net.ipv4.ip_local_port_range:
  sysctl.present:
    - value: 20000 60000

/mnt/scratch:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [nosuid, size={{ pillar.get('size', '1m') }}]
    - mkmnt: True

cluster:
  dns: {domain: cluster.local, server: 10.96.0.10}
  service_range: 10.96.0.0/12
  registry: localhost
  admin_token: not-a-real-token
  kubelet:
    container-runtime-endpoint: unix:///run/containerd/containerd.sock
    cgroup-driver: cgroupfs
    fail-swap-on: false

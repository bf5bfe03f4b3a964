# With no kubeconfig the kubelet stands alone, and needs no API server.
/etc/default/kubelet:
  file.managed:
    - contents: KUBELET_ARGS="--config=/etc/kubernetes/kubelet.yaml"

containerd:
  service.running:
    - enable: True

docker:
  service.running:
    - enable: True

runtime-settings:
  containerd.configured:
    - config: {oom_score: -900}

docker-settings:
  docker.configured:
    - config: {max-concurrent-downloads: 5}

kubelet-settings:
  kubelet.configured:
    - config:
        maxPods: 42
        authentication: {webhook: {enabled: False}}
        authorization: {mode: AlwaysAllow}

kubelet:
  service.running:
    - enable: True

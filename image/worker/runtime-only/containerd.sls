# For an image that was built without a kubelet.
containerd:
  containerd.configured:
    - config:
        plugins:
          io.containerd.grpc.v1.cri:
            containerd:
              runtimes:
                runc:
                  runtime_type: io.containerd.runc.v2
                  options: {SystemdCgroup: true}

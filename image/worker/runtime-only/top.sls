base:
  '*': [containerd]

base:
  '*':
    - base
    - runtime
    - kubelet
  'G@roles:control-plane':
    - control
    - addons
    - logs

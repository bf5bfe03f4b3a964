base:
  'os_family:Debian':
    - match: grain
    - accounts
    - packages
    - kernel
    - node

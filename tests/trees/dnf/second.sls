plain: pkg.removed
pinned:
  pkg.installed:
    - version: 2-1
    - hold: True
    - update_holds: True
locked: pkg.unheld
kernel:
  pkg.removed:
    - pkgs: [kernel: 1-1]
lab: pkgrepo.absent

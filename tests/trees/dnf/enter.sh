#!/bin/sh
# Runs a command on what looks like Rocky Linux: in a mount namespace, with dpkg's database hidden.
printf 'NAME="Rocky Linux"\nID=rocky\nID_LIKE=rhel\nVERSION_ID=9.4\nPRETTY_NAME="Rocky Linux 9.4"\n' >/run/rocky
exec unshare --mount sh -c \
    'mount -t tmpfs none /var/lib/dpkg && mount --bind /run/rocky /etc/os-release && exec "$@"' sh "$@"

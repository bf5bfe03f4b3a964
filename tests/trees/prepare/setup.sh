#!/bin/sh
# What the machine has before the first state: an account, disks, and two signed repositories.
set -e
useradd --create-home deploy
printf '# by hand\n5 4 * * * /bin/true\n' | crontab -
printf '127.0.0.1 localhost\n\n# the rack\n10.9.0.9 gone stays # old\n10.9.0.1 a\n10.9.0.1 b\n' >/etc/hosts
printf '0.0 0 0\n0\nLOCAL\n' >/etc/adjtime

modprobe -a loop dm-mod
for disk in 5 6 7; do
    truncate -s 64M /srv/disk$disk
    losetup /dev/loop$disk /srv/disk$disk
done

head -c 1M /dev/zero >/srv/swap
chmod 600 /srv/swap
mkswap --quiet /srv/swap

mkdir -p /srv/www/pks /etc/apt/keyrings
cd /srv/www
for name in old new named; do
    gpg -q --batch --passphrase '' --quick-generate-key "$name" ed25519 sign never
    gpg --export "=$name" >"$name.gpg"
    mkdir "$name"
    printf 'Package: %s\nVersion: 1\nArchitecture: all\n' "$name" >"$name/Packages"
    printf 'Label: %s\nDate: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n %.64s %s Packages\n' \
        "$name" "$(sha256sum "$name/Packages")" "$(stat -c %s "$name/Packages")" |
        gpg -u "=$name" --clearsign >"$name/InRelease"
done
gpg --with-colons --show-keys named.gpg | sed -n 's/^fpr:*\([0-9A-F]*\):/\1/p' | tr -d '\n' >/srv/keyid

# Without this gpg makes a keybox, which apt cannot read.
: >/etc/apt/keyrings/named.gpg

# The keyserver sends this key, whichever is asked for.
gpg --armor --export =named >pks/lookup
systemd-run -q busybox httpd -f -p 127.0.0.1:11371 -h /srv/www

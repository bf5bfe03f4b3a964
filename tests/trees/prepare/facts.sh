#!/bin/sh
# Asks the system's own programs what the states have done.
exec 2>&1
export LC_ALL=C

date -d @0 +%Z
readlink /etc/localtime
cat /etc/timezone
tail -n 1 /etc/adjtime

locale -a
grep '^[a-z]' /etc/locale.gen
grep '^L' /etc/default/locale

cat /etc/hosts
crontab -l
crontab -u deploy -l

cd /home/deploy
stat -c '%n %U %G %a' .ssh .ssh/authorized_keys /etc/ssh/keys /etc/ssh/keys/deploy
cat .ssh/authorized_keys /etc/ssh/keys/deploy

cat /sys/kernel/mm/transparent_hugepage/enabled /sys/block/nvme0n1/queue/read_ahead_kb
update-alternatives --query shower

pvs --noheadings -o pv_name,vg_name
lvs --noheadings -o lv_full_name,lv_size,vg_extent_size

for program in iptables ip6tables; do
    $program -S | grep -E '^-. (INPUT|NODE|SPARE)'
    $program -t mangle -S
done
grep -E '^(-A |:)(INPUT|NODE|SPARE)' /etc/iptables/rules.v4 /srv/rules6 | sed 's/ \[.*//'

for name in rotated named; do
    gpg --with-colons --show-keys /etc/apt/keyrings/$name.gpg | grep ^uid | cut -d: -f10
done
# apt lists only a repository whose signature it has verified.
apt-cache policy | grep -oE 'l=(old|new|named)' | sort

grep ' /mnt/' /proc/mounts
grep -E '/mnt/|/srv/' /etc/fstab | tr -s '\t ' ' '
swapon --noheadings --show=NAME
grep -o '^veth' /proc/modules
cat /etc/modules-load.d/salt_managed.conf

#!/bin/sh
# A repository of empty packages in two versions, for Debian's own dnf.
set -e
mkdir -p /srv/rpms /etc/yum.repos.d /etc/dnf/vars
echo 9 >/etc/dnf/vars/releasever

# Each plugin is slow to load under emulation.
find /usr/lib/python3/dist-packages/dnf-plugins -type f ! -name versionlock.py -delete

cd /srv/rpms
for version in 1 2; do
    printf 'Name: lab\nVersion: %s\nRelease: 1\nSummary: x\nLicense: x\nBuildArch: noarch\n%%description\n' \
        $version >lab.spec
    for name in plain pinned fresh locked kernel python3-dnf-plugin-versionlock; do
        printf '%%package -n %s\nSummary: x\n%%description -n %s\n%%files -n %s\n' $name $name $name >>lab.spec
    done
    rpmbuild --quiet -bb --define '_rpmdir /srv/rpms' lab.spec
done
createrepo_c --quiet .

# Salt asks rpm whether the plugin is there, and Debian's did not come through rpm.
rpm --install noarch/fresh-1-*.rpm noarch/python3-dnf-plugin-versionlock-2-*.rpm
rpm --install noarch/kernel-1-*.rpm
rpm --install noarch/kernel-2-*.rpm

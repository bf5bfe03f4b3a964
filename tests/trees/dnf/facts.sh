#!/bin/sh
# Asks rpm and dnf's own files what the states have done.
exec 2>&1
rpm --query --all | sort
grep '^[a-z]' /etc/dnf/plugins/versionlock.list | sort
ls /etc/yum.repos.d
find /etc/yum.repos.d -type f -exec cat {} + | grep . | tr -d ' ' | sort

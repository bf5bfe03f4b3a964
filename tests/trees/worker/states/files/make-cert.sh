#!/bin/sh
set -e
install -D -g kube-cert -m 640 /dev/null "$1"

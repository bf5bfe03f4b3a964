#!/bin/sh
set -e
systemctl daemon-reload
if [ "$1" = bounce ]; then
    systemctl restart "$2"
fi

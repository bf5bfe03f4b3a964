apiVersion: v2
name: plimsoll
description: The plimsoll controller for one Magnum cluster, and a cluster-autoscaler that uses it
type: application
version: 0.1.0
appVersion: 0.1.0

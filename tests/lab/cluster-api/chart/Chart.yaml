apiVersion: v2
name: lab-cluster
version: 0.1.0
description: The least that Cluster API needs, under the names and labels that Magnum's capi-helm driver expects.

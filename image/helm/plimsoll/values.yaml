# Required: the Magnum cluster that this Kubernetes cluster is, by name or UUID. With the UUID, the
# controller's rights are narrowed to its own Lease and ConfigMap.
cluster: ""

# Required: a project member's credential, in exactly one of the first three.
cloud:
  # The text of a clouds.yaml: --set-file cloud.cloudsYaml=clouds.yaml
  cloudsYaml: ""
  # The text of the cloud.conf of Kubernetes' OpenStack provider.
  cloudConf: ""
  # A Secret in the release's namespace. All its keys appear in /etc/openstack.
  existingSecret: ""
  # Which key that Secret has: clouds.yaml or cloud.conf.
  existingSecretKey: clouds.yaml
  # The entry of clouds.yaml, if it has more than one.
  name: ""
  # The PEM text of a private CA that signed the cloud's certificates.
  caCert: ""

# The [group] section of plimsoll.toml, such as {spare: {cores: 16}, pools: {bm.large: 12}}.
# With repair: {enabled: true}, the controller also gets the rights to cordon and drain.
group: {}

# A Secret in the release's namespace that holds a kubeconfig of Cluster API's management cluster.
management:
  existingSecret: ""
  existingSecretKey: kubeconfig

controller:
  image:
    # Your copy of plimsoll-VERSION-ARCH.oci.tar. This name suits nodes that have imported it.
    repository: localhost/plimsoll
    # By default, the chart's appVersion.
    tag: ""
  # More variables, such as those of a proxy.
  env: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}

autoscaler:
  # Turn it off to run your own, with the ConfigMap and the Secret that the chart still makes.
  enabled: true
  image:
    # Required: where your nodes pull cluster-autoscaler from, without a tag.
    repository: ""
    # By default, a release for the cluster's minor version.
    tag: ""
  # Its flags, without their dashes. A list repeats a flag, and null removes one.
  flags:
    # Its own default of 15m gives up on bare metal too soon.
    max-node-provision-time: 45m
  # More rules for its ClusterRole, which some of its optional features need.
  extraRules: []
  resources:
    requests: {cpu: 100m, memory: 300Mi}

tls:
  # Who makes the Secrets RELEASE-group-tls and RELEASE-autoscaler-tls: chart, cert-manager or user.
  source: chart

# These two are Prometheus Operator's kinds. `auto` makes each only if the cluster has its kind.
# `labels` are for a Prometheus that selects them by label.
alerts:
  enabled: auto
  labels: {}
podMonitor:
  enabled: auto
  labels: {}

# For both pods. Neither may run on a node that it could remove.
imagePullSecrets: []
priorityClassName: system-cluster-critical
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
        # Magnum's Heat driver uses the older label.
        - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, effect: NoSchedule}

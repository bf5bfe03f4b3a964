# Points cluster-autoscaler at the controller. Mount this at /etc/plimsoll, and a client certificate
# signed by the controller's CA at /etc/plimsoll-tls, and start the autoscaler with:
#   --cloud-provider=externalgrpc
#   --cloud-config=/etc/plimsoll/provider.yaml
#   --max-node-provision-time=45m      (for bare metal; its default of 15m gives up too soon)
# Leave Magnum's label auto_scaling_enabled off: plimsoll refuses a group that another autoscaler drives.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-plimsoll
  namespace: kube-system
data:
  provider.yaml: |
    address: plimsoll-group.plimsoll.svc:8086
    cert: /etc/plimsoll-tls/tls.crt
    key: /etc/plimsoll-tls/tls.key
    cacert: /etc/plimsoll-tls/ca.crt

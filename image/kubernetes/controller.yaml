# The plimsoll controller for one Magnum cluster. Before applying it:
#   - replace CLUSTER with the cluster's name or UUID, and the image with your copy;
#   - create the Secret plimsoll-cloud (cloud.conf) and the Secret plimsoll-tls (tls.crt, tls.key,
#     ca.crt) in the namespace plimsoll. The certificate is for plimsoll-group.plimsoll.svc.
apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-group
  namespace: plimsoll
---
# The autoscaler drains for itself, so the controller only reads Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-group
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-group
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-group}
subjects:
  - {kind: ServiceAccount, name: plimsoll-group, namespace: plimsoll}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-group
  namespace: plimsoll
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-group
  namespace: plimsoll
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-group}
subjects:
  - {kind: ServiceAccount, name: plimsoll-group, namespace: plimsoll}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-group
  namespace: plimsoll
data:
  plimsoll.toml: |
    [group]
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-group
  namespace: plimsoll
spec:
  selector: {app.kubernetes.io/name: plimsoll-group}
  ports:
    - {name: grpc, port: 8086}
    - {name: metrics, port: 8085}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll-group
  namespace: plimsoll
spec:
  replicas: 1
  # Only the leader is ready, so a rolling update would wait for ever.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: plimsoll-group}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plimsoll-group}
    spec:
      serviceAccountName: plimsoll-group
      priorityClassName: system-cluster-critical
      # Never on a node that it might remove. Magnum's Heat driver uses the older label.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: plimsoll
          image: localhost/plimsoll:0.1.0
          args:
            - group
            - serve
            - CLUSTER
            - --in-cluster
            - --config=/etc/plimsoll/plimsoll.toml
            - --cloud-config=/etc/cloud/cloud.conf
            - --listen=0.0.0.0:8086
            - --metrics-listen=0.0.0.0:8085
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            - --client-ca=/etc/tls/ca.crt
          readinessProbe:
            httpGet: {path: /metrics, port: 8085}
            periodSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/plimsoll, readOnly: true}
            - {name: cloud, mountPath: /etc/cloud, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: plimsoll-group}}
        - {name: cloud, secret: {secretName: plimsoll-cloud}}
        - {name: tls, secret: {secretName: plimsoll-tls}}

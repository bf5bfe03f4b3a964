# The rollout controller. It holds no cloud credential.
apiVersion: v1
kind: ServiceAccount
metadata: {name: plimsoll-rollout, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-rollout}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-rollout}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-rollout}
subjects: [{kind: ServiceAccount, name: plimsoll-rollout, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: plimsoll-rollout, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plimsoll-rollout], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: plimsoll-rollout, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-rollout}
subjects: [{kind: ServiceAccount, name: plimsoll-rollout, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: plimsoll-rollout, namespace: kube-system}
spec:
  replicas: 1
  selector:
    matchLabels: {app: plimsoll-rollout}
  template:
    metadata:
      labels: {app: plimsoll-rollout}
    spec:
      serviceAccountName: plimsoll-rollout
      # Away from the workers that it drains.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      containers:
        - name: rollout
          image: localhost/plimsoll:0.1.0
          args: [fleet, serve, --max-unavailable=1]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

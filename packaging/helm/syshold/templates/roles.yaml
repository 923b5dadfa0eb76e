# Bind these with a RoleBinding in each namespace that has sandboxes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syshold-sidecar
rules:
  - apiGroups: [syshold.dev]
    resources: [holds]
    verbs: [list, watch, create, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syshold-approver
rules:
  - apiGroups: [syshold.dev]
    resources: [holds]
    verbs: [get, list, watch]
  - apiGroups: [syshold.dev]
    resources: [holds/status]
    verbs: [get, patch]

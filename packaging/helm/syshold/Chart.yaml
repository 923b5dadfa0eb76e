apiVersion: v2
name: syshold
description: Holds of syshold's sandboxes as Kubernetes objects, and the eBPF daemon on each node
type: application
version: 0.2.0
appVersion: 0.2.0
# For ValidatingAdmissionPolicy, and for a pod's name in its service account's token.
kubeVersion: ">= 1.30.0-0"

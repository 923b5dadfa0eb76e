# Built from packaging/container/Dockerfile. The daemon serves only a syshold of the same build.
image: syshold:0.2.0
imagePullPolicy: IfNotPresent

daemon:
  # Without it, sandboxes use the seccomp back end.
  enabled: true
  # On the node. A pod that mounts it at /run/syshold gets the eBPF back end.
  socketDirectory: /run/syshold
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  # No limit: every sandbox on the node ends with the daemon.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi

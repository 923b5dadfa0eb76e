{{- if .Values.daemon.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-daemon
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: syshold-daemon
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  # A restart kills the node's sandboxes, so the operator chooses when.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels: *labels
    spec:
      # The hooks name threads as the host does.
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson .Values.daemon.nodeSelector }}
      tolerations: {{ toJson .Values.daemon.tolerations }}
      containers:
        - name: daemon
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [syshold, daemon]
          # This also gives it the host's cgroup namespace.
          securityContext:
            privileged: true
            runAsUser: 0
          resources: {{ toJson .Values.daemon.resources }}
          readinessProbe:
            exec:
              command: [test, -S, /run/syshold/daemon.sock]
          volumeMounts:
            - { name: socket, mountPath: /run/syshold }
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: cgroup, mountPath: /sys/fs/cgroup }
      volumes:
        - { name: socket, hostPath: { path: {{ .Values.daemon.socketDirectory | quote }}, type: DirectoryOrCreate } }
        - { name: bpf, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: cgroup, hostPath: { path: /sys/fs/cgroup, type: Directory } }
{{- end }}

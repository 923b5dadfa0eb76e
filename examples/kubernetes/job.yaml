# An agent under syshold, whose holds are answered with kubectl. See docs/kubernetes.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: agent-holds
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syshold-sidecar }
subjects: [{ kind: ServiceAccount, name: agent }]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-policy
data:
  policy.toml: |
    version = 1
    extends = ["default"]

    [holds]
    timeout = "30m"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: agent
      # Only the sidecar gets the token.
      automountServiceAccountToken: false
      # A supervisor takes answers only from a process that it can see to be outside every sandbox.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: holds
          image: syshold:0.2.0
          restartPolicy: Always
          command: [syshold-kube, sidecar]
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - { name: HOME, value: /home/agent }
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_UID, valueFrom: { fieldRef: { fieldPath: metadata.uid } } }
          volumeMounts:
            - { name: home, mountPath: /home/agent }
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
      containers:
        - name: agent
          # Yours, with the agent, your project in /work, and /usr/local/bin/syshold copied from the image above.
          image: my-agent:latest
          workingDir: /work
          command: [syshold, run, --policy, /etc/agent/policy.toml, --on-hold, wait, --with, agent-key, --]
          args: [claude, --print, Make the tests pass]
          securityContext: *confined
          env:
            - { name: HOME, value: /home/agent }
            - { name: ANTHROPIC_API_KEY, valueFrom: { secretKeyRef: { name: agent, key: api-key } } }
          volumeMounts:
            - { name: home, mountPath: /home/agent }
            - { name: policy, mountPath: /etc/agent, readOnly: true }
      volumes:
        - { name: home, emptyDir: {} }
        - { name: policy, configMap: { name: agent-policy } }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
              - downwardAPI: { items: [{ path: namespace, fieldRef: { fieldPath: metadata.namespace } }] }

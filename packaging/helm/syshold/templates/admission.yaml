# RBAC says who may answer. This makes the name in an answer true, and keeps one pod from speaking for another.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holds.syshold.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [syshold.dev]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [holds]
      - apiGroups: [syshold.dev]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [holds/status]
  variables:
    - name: pod
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([''])[0]
  validations:
    - expression: request.operation != 'CREATE' || object.metadata.name == object.spec.id + '.' + variables.pod
      message: only a pod can make a hold, and only under its own name
    - expression: request.operation != 'UPDATE' || object.?status.?answer.?by.orValue('') == request.userInfo.username
      message: an answer must carry the name of the user who gives it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holds.syshold.dev
spec:
  policyName: holds.syshold.dev
  validationActions: [Deny]

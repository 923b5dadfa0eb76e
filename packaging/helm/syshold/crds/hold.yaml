apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: holds.syshold.dev
spec:
  group: syshold.dev
  scope: Namespaced
  names: { kind: Hold, singular: hold, plural: holds }
  versions:
    - name: v1
      served: true
      storage: true
      # The answer is in the status, so that whoever may make a hold need not be able to answer one.
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Action, type: string, jsonPath: .spec.action }
        - { name: Target, type: string, jsonPath: .spec.target }
        - { name: Program, type: string, jsonPath: .spec.program }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Sandbox, type: string, jsonPath: .spec.sandbox, priority: 1 }
      schema:
        openAPIV3Schema:
          description: A call in a sandbox that waits for a person.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: "!has(oldSelf.status) || !has(oldSelf.status.answer) || has(self.status) && has(self.status.answer) && self.status.answer == oldSelf.status.answer"
              message: a hold is answered once
          properties:
            spec:
              description: Most of this text comes from the sandbox. Invisible characters are escaped.
              type: object
              required: [id, sandbox, action, target, program, details]
              x-kubernetes-validations:
                - { rule: self == oldSelf, message: a hold does not change }
              properties:
                id: { type: string, maxLength: 8, pattern: '^[0-9a-f]{8}$' }
                sandbox: { type: string, maxLength: 32, pattern: '^[0-9-]*$' }
                action: { type: string, maxLength: 32, pattern: '^[a-z]*$' }
                target: { type: string, maxLength: 512, pattern: '^\P{Cc}*$' }
                program: { type: string, maxLength: 512, pattern: '^\P{Cc}*$' }
                details:
                  type: array
                  maxItems: 64
                  items: { type: string, maxLength: 512, pattern: '^\P{Cc}*$' }
            status:
              type: object
              properties:
                answer:
                  type: object
                  required: [verdict, by]
                  properties:
                    verdict: { type: string, maxLength: 8, enum: [approve, deny, stop] }
                    by: { type: string, maxLength: 512 }
                    message: { type: string, maxLength: 2048 }

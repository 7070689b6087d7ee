# Overriders can run any command in other users' pods, as any ServiceAccount of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpusched.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [gpusched.io]
        apiVersions: ["*"]
        resources: [spreadpolicies]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: has-overriders
      expression: object.?spec.?targets.orValue([]).exists(target, has(target.overriders))
    - name: changes-spec
      expression: oldObject == null || oldObject.spec != object.spec
  validations:
    - expression: authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: a SpreadPolicy with overriders can be written only by a user who may create pods in its namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpusched.clusterMetadata" . | nindent 2 }}
spec:
  policyName: gpu-scheduler
  validationActions: [Deny]

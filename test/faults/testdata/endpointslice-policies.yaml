# The API server accepts a loopback address only as a name.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: loopback-endpoints}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [endpointslices]}
  matchConditions:
    - {name: ipv4, expression: object.addressType == 'IPv4'}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'replace', path: '/addressType', value: 'FQDN'}]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: loopback-endpoints}
spec: {policyName: loopback-endpoints}
---
# OpenShift's RestrictedEndpointsAdmission: writing a pod's address needs create on endpointslices/restricted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted-endpoints}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [endpointslices]}
  validations:
    - reason: Forbidden
      expression: >-
        authorizer.group('discovery.k8s.io').resource('endpointslices').subresource('restricted')
        .namespace(request.namespace).check('create').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted-endpoints}
spec: {policyName: restricted-endpoints, validationActions: [Deny]}

# Generated from the chart by `make manifests`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: podschedulingcontexts.gpusched.io
spec:
  group: gpusched.io
  names:
    kind: PodSchedulingContext
    listKind: PodSchedulingContextList
    plural: podschedulingcontexts
    singular: podschedulingcontext
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.selectedNode
      name: SelectedNode
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PodSchedulingContext is where the scheduler and the controllers of a pod's claims agree on a node.
          It has the name of its pod, and is owned by it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is written by the scheduler.
            properties:
              potentialNodes:
                description: PotentialNodes are the nodes that the pod could run on,
                  best first.
                items:
                  maxLength: 253
                  type: string
                maxItems: 128
                type: array
                x-kubernetes-list-type: set
              selectedNode:
                description: SelectedNode is the node to allocate the pod's claims
                  for. While it is empty, controllers only answer.
                maxLength: 253
                type: string
            type: object
          status:
            description: Status is written by the controllers.
            properties:
              resourceClaims:
                description: ResourceClaims has an answer for each claim whose controller
                  has looked at the potential nodes.
                items:
                  description: Answer is a controller's word on one claim.
                  properties:
                    name:
                      description: Name is that of the entry in the pod's spec.resourceClaims,
                        not that of the ResourceClaim.
                      maxLength: 63
                      minLength: 1
                      type: string
                    unsuitableNodes:
                      description: UnsuitableNodes are the potential nodes for which
                        the claim cannot be allocated.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 128
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: spreadpolicies.gpusched.io
spec:
  group: gpusched.io
  names:
    kind: SpreadPolicy
    listKind: SpreadPolicyList
    plural: spreadpolicies
    singular: spreadpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.division
      name: Division
      type: string
    - jsonPath: .spec.dynamicWeight
      name: Dynamic-Weight
      type: string
    - jsonPath: .status.summary
      name: Placed/Wanted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Balanced")].status
      name: Balanced
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SpreadPolicy divides the replicas of each workload that it selects
          among groups of nodes.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: SpreadPolicySpec says which pods go where.
            properties:
              division:
                default: Weighted
                description: Division is Weighted, or Aggregated for as few targets
                  as will hold the replicas.
                enum:
                - Weighted
                - Aggregated
                type: string
              dynamicWeight:
                description: DynamicWeight weighs each target by the replicas that
                  it can hold.
                enum:
                - AvailableReplicas
                type: string
              selector:
                description: Selector picks pods in the policy's namespace. If it
                  is empty, it picks all.
                properties:
                  matchExpressions:
                    description: MatchExpressions must all hold.
                    items:
                      description: Requirement is a condition on one label.
                      properties:
                        key:
                          description: LabelKey is the name of a label.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: A label selector operator is the set of operators
                            that can be used in a selector requirement.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: MatchLabels must all be present with these values.
                    maxProperties: 32
                    type: object
                type: object
              targets:
                description: Targets are the groups of nodes. A node in several belongs
                  to the heaviest, then the first. A node in none is not used.
                items:
                  description: Target is a group of nodes.
                  properties:
                    name:
                      description: Name identifies the target in the status, in metrics
                        and in messages.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    nodeSelector:
                      description: NodeSelector picks the nodes. If it is empty, it
                        picks all.
                      properties:
                        matchExpressions:
                          description: MatchExpressions must all hold.
                          items:
                            description: Requirement is a condition on one label.
                            properties:
                              key:
                                description: LabelKey is the name of a label.
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: A label selector operator is the set
                                  of operators that can be used in a selector requirement.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  description: LabelValue is the value of a label.
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: MatchLabels must all be present with these
                            values.
                          maxProperties: 32
                          type: object
                      type: object
                    overriders:
                      description: Overriders change the pods that go to this target,
                        as they are created.
                      properties:
                        annotationsOverrider:
                          description: Annotations changes the pod's annotations.
                          items:
                            description: 'MapOverrider changes labels or annotations:
                              add sets keys, replace sets those that exist, and remove
                              deletes them.'
                            properties:
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              value:
                                additionalProperties:
                                  type: string
                                maxProperties: 32
                                minProperties: 1
                                type: object
                            required:
                            - operator
                            - value
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        argsOverrider:
                          description: Args changes a container's arguments.
                          items:
                            description: ListOverrider appends to a container's command
                              or args, or removes whole elements.
                            properties:
                              containerName:
                                description: ContainerName names a container or an
                                  init container. A pod that has none of that name
                                  is left alone.
                                minLength: 1
                                type: string
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              value:
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - containerName
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .operator
                              message: must be add or remove
                              rule: self.operator != 'replace'
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        commandOverrider:
                          description: Command changes a container's command.
                          items:
                            description: ListOverrider appends to a container's command
                              or args, or removes whole elements.
                            properties:
                              containerName:
                                description: ContainerName names a container or an
                                  init container. A pod that has none of that name
                                  is left alone.
                                minLength: 1
                                type: string
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              value:
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - containerName
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .operator
                              message: must be add or remove
                              rule: self.operator != 'replace'
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        imageOverrider:
                          description: Image changes parts of image references.
                          items:
                            description: ImageOverrider appends to, empties or sets
                              one part of an image reference.
                            properties:
                              component:
                                description: ImageComponent is a part of an image
                                  reference.
                                enum:
                                - Registry
                                - Repository
                                - Tag
                                type: string
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              predicate:
                                description: Predicate picks one image. Without it,
                                  the containers of the controller's template change,
                                  and no init container does.
                                properties:
                                  containerName:
                                    description: ContainerName names a container or
                                      an init container. A pod that has none of that
                                      name is left alone.
                                    minLength: 1
                                    type: string
                                  path:
                                    description: Path is a JSON pointer to the image
                                      of a container, an init container or a volume,
                                      such as /spec/initContainers/0/image.
                                    maxLength: 512
                                    pattern: ^/spec/((containers|initContainers)/[0-9]+/image|volumes/[0-9]+/image/reference)$
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of path and containerName
                                  rule: has(self.path) != has(self.containerName)
                              value:
                                description: Value is ignored by remove.
                                maxLength: 255
                                pattern: ^[-A-Za-z0-9_.:/\[\]]*$
                                type: string
                            required:
                            - component
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .value
                              message: add and replace need a value
                              rule: self.operator == 'remove' || has(self.value) &&
                                size(self.value) > 0
                            - fieldPath: .operator
                              message: an image cannot do without its Repository
                              rule: self.component != 'Repository' || self.operator
                                != 'remove'
                            - fieldPath: .value
                              message: must be text that a tag can end with; to set
                                a digest, use replace
                              rule: self.component != 'Tag' || self.operator != 'add'
                                || !has(self.value) || self.value.matches('^[-.A-Za-z0-9_]*$')
                            - fieldPath: .value
                              message: must be a tag or a digest
                              rule: self.component != 'Tag' || self.operator != 'replace'
                                || !has(self.value) || self.value.matches('^([A-Za-z0-9_][-.A-Za-z0-9_]{0,127}|sha[0-9]+:[0-9a-f]{64,})$')
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        labelsOverrider:
                          description: Labels changes the pod's labels.
                          items:
                            description: 'MapOverrider changes labels or annotations:
                              add sets keys, replace sets those that exist, and remove
                              deletes them.'
                            properties:
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              value:
                                additionalProperties:
                                  type: string
                                maxProperties: 32
                                minProperties: 1
                                type: object
                            required:
                            - operator
                            - value
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        plaintext:
                          description: Plaintext is a JSON patch of the pod.
                          items:
                            description: PlaintextOverrider is one operation of a
                              JSON patch.
                            properties:
                              operator:
                                description: Operator is what an overrider does.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              path:
                                description: PodPath is a JSON pointer into a pod's
                                  spec, labels or annotations.
                                maxLength: 512
                                pattern: ^/(spec/.+|metadata/(labels|annotations)(/.+)?)$
                                type: string
                              value:
                                description: Value is needed by add and replace.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - operator
                            - path
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .path
                              message: may not take the pod away from the scheduler
                              rule: '!(self.path in [''/spec/nodeName'', ''/spec/schedulerName''])'
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    weight:
                      description: |-
                        Weight is the target's share in relation to the others. It is 1 if left out.
                        0 drains the target: it gets no new replica, and its replicas are deleted first on scale-down.
                      format: int32
                      maximum: 1000000
                      minimum: 0
                      type: integer
                  required:
                  - name
                  - nodeSelector
                  type: object
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              topologyKey:
                description: TopologyKey is a node label. Each of its values is a
                  target, and all weigh the same.
                maxLength: 317
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              whenUnsatisfiable:
                default: ScheduleAnyway
                description: 'WhenUnsatisfiable says what a pod does when its target
                  is full: ScheduleAnyway uses the next, DoNotSchedule waits.'
                enum:
                - ScheduleAnyway
                - DoNotSchedule
                type: string
            required:
            - selector
            type: object
            x-kubernetes-validations:
            - fieldPath: .targets
              message: set exactly one of targets and topologyKey
              rule: has(self.targets) != has(self.topologyKey)
            - fieldPath: .dynamicWeight
              message: dynamicWeight replaces weights, so no target may have a weight
                other than 0
              rule: '!has(self.dynamicWeight) || !has(self.targets) || self.targets.all(t,
                !has(t.weight) || t.weight == 0)'
            - fieldPath: .targets
              message: at least one target must have a weight above 0
              rule: '!has(self.targets) || self.targets.exists(t, !has(t.weight) ||
                t.weight > 0)'
            - fieldPath: .targets
              message: a labelsOverrider may not touch a label that the selector uses
              rule: '!has(self.targets) || !has(self.selector.matchLabels) || self.targets.all(t,
                !has(t.overriders) || !has(t.overriders.labelsOverrider) || t.overriders.labelsOverrider.all(o,
                o.value.all(key, !(key in self.selector.matchLabels))))'
          status:
            description: SpreadPolicyStatus adds up all workloads under the policy.
            properties:
              conditions:
                description: Conditions are Ready, Balanced, EmptyTarget and Conflict.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: ObservedGeneration is the generation that the scheduler
                  acts on.
                format: int64
                type: integer
              summary:
                description: Summary gives the first targets as "name placed/wanted".
                type: string
              targets:
                description: Targets lists at most 100. Of more, it keeps those furthest
                  from their share.
                items:
                  description: TargetStatus compares a target's share with what it
                    has.
                  properties:
                    name:
                      type: string
                    nodes:
                      description: Nodes is how many nodes belong to the target.
                      format: int32
                      type: integer
                    placed:
                      description: Placed is how many pods are bound to its nodes,
                        and neither terminating nor finished.
                      format: int32
                      type: integer
                    wanted:
                      description: Wanted is the target's share of the pods that exist,
                        pending ones included.
                      format: int32
                      type: integer
                  required:
                  - name
                  - nodes
                  - placed
                  - wanted
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: gpusched/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-scheduler

---
# Source: gpusched/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched

---
# Source: gpusched/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration

---
# Source: gpusched/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
rules:
  # Placing and preempting pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # What kube-scheduler's own plugins read.
  - apiGroups: [""]
    resources: [nodes, namespaces, services, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Binding volumes.
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch, update]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # Allocating devices. A pod that asks for an extended resource gets a claim made for it.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  # Filling in the webhook configurations. OpenShift requires delete of whoever sets their ownerReferences.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [gpu-scheduler]
    verbs: [get, update, patch, delete]
  # Checking who reads the metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Gangs.
  - apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch, update]
  # Agreeing on a node with a driver's controller.
  - apiGroups: [gpusched.io, resource.k8s.io]
    resources: [podschedulingcontexts]
    verbs: [list, watch, create, patch, delete]
  # The classes of Kubernetes 1.30.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclasses]
    verbs: [list, watch]
  # Following SpreadPolicies, and keeping pods' deletion costs right.
  - apiGroups: [gpusched.io]
    resources: [spreadpolicies]
    verbs: [list, watch]
  - apiGroups: [gpusched.io]
    resources: [spreadpolicies/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Overriders: the room for a pod whose claims do not exist yet, and its controller's selector and template.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  # Overriders that change a pod's PriorityClass or RuntimeClass.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]

---
# Source: gpusched/templates/viewer.yaml
# What `kubectl gpu` lists. The chart binds this role to nobody: it exposes the pod specs of all namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-scheduler-viewer
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims, limitranges, resourcequotas]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaims, resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [gpusched.io]
    resources: [spreadpolicies]
    verbs: [list]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses, podgroups]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities]
    verbs: [list]

---
# Source: gpusched/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-scheduler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: gpu-scheduler

---
# Source: gpusched/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpu-scheduler]
    verbs: [get, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [gpu-scheduler]
    verbs: [get, update, patch]
  # Argo CD does not apply EndpointSlices. OpenShift requires the second resource for a pod's address.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices, endpointslices/restricted]
    verbs: [create]

---
# Source: gpusched/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpu-scheduler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: gpu-scheduler

---
# Source: gpusched/templates/rbac.yaml
# Lets the scheduler check the client certificates of those who read its metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: gpu-scheduler-authentication-reader
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: gpu-scheduler

---
# Source: gpusched/templates/admission.yaml
# No selector: only the leader may answer, and it publishes its own address.
apiVersion: v1
kind: Service
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
spec:
  ports:
    - name: admission
      port: 443
      targetPort: 9443

---
# Source: gpusched/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  namespace: kube-system
  name: gpu-scheduler-metrics
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: gpu-scheduler
  ports:
    - name: https
      port: 10259
      targetPort: https

---
# Source: gpusched/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-scheduler
        app.kubernetes.io/part-of: gpusched
      annotations:
        # The scheduler reads its configuration once, so a change must replace the pods.
        gpusched.io/config-checksum: "7813488c292fa683483e8db24a46a15617328ca0489a89bee99937ab521dd972"
    spec:
      serviceAccountName: gpu-scheduler
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: gpu-scheduler
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scheduler
          image: localhost/gpusched:v0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - --config=/etc/gpu-scheduler/config.yaml
            - --leader-elect
            - --leader-elect-resource-namespace=kube-system
            - --device-guard=Enforce
            - --admission-service=kube-system/gpu-scheduler
            - --admission-address=$(POD_IP)
            - --admission-port=9443
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: https
              containerPort: 10259
            - name: admission
              containerPort: 9443
          # The port opens only once the API server has answered.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          # Readiness depends neither on leadership nor on the webhooks, so that a rollout always completes.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/gpu-scheduler
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: gpu-scheduler

---
# Source: gpusched/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
    admissions.enforcer/disabled: "true"

---
# Source: gpusched/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
    admissions.enforcer/disabled: "true"

---
# Source: gpusched/templates/admission.yaml
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: kube-system
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
    kubernetes.io/service-name: gpu-scheduler
    endpointslice.kubernetes.io/managed-by: gpusched.io
addressType: IPv4

---
# Source: gpusched/templates/overriders.yaml
# Overriders can run any command in other users' pods, as any ServiceAccount of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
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
# Source: gpusched/templates/overriders.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-scheduler
  labels:
    app.kubernetes.io/name: gpu-scheduler
    app.kubernetes.io/part-of: gpusched
spec:
  policyName: gpu-scheduler
  validationActions: [Deny]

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

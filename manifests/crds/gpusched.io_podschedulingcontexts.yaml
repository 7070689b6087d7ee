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

# The PodGroup that job controllers create for coscheduling. Install it only where no other project has.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: MinMember, type: integer, jsonPath: .spec.minMember}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Pods that start together or not at all. They name it in the label scheduling.x-k8s.io/pod-group.
        type: object
        properties:
          spec:
            type: object
            properties:
              minMember:
                description: How many pods must fit before any is bound.
                type: integer
                format: int32
                minimum: 0
              minResources:
                description: Accepted and ignored. gpusched checks the pods' own requests.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              scheduleTimeoutSeconds:
                description: How long the gang may stay partly bound before its bound pods are deleted. The default is 60.
                type: integer
                format: int32
          status:
            description: Left to other controllers.
            type: object
            x-kubernetes-preserve-unknown-fields: true

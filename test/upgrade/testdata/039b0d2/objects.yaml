# Written by TestLiveUpgrade with -write-samples. Do not edit.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  annotations:
    gpusched.io/controller: fabric.example.com
  creationTimestamp: "2027-01-09T12:00:56Z"
  generation: 1
  name: fabric.example.com
  uid: b576ef4d-01f0-432f-a023-0a87ef247cb2
spec:
  selectors:
  - cel:
      expression: "false"
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  name: one-gpu
  namespace: default
  uid: d0958367-c262-4743-9dce-33203f178f50
spec:
  metadata: {}
  spec:
    devices:
      requests:
      - exactly:
          allocationMode: ExactCount
          count: 1
          deviceClassName: gpu.nvidia.com
        name: gpu
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  name: two-gpus
  namespace: default
  uid: 3090673b-cc4f-49d4-8475-66d22e070685
spec:
  metadata: {}
  spec:
    devices:
      requests:
      - exactly:
          allocationMode: ExactCount
          count: 2
          deviceClassName: gpu.nvidia.com
        name: gpu
---
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata:
  creationTimestamp: "2027-01-09T12:00:56Z"
  generation: 1
  name: aggregated
  namespace: default
  uid: 03d3cf79-667e-494a-b9a3-cb47f1429134
spec:
  division: Aggregated
  dynamicWeight: AvailableReplicas
  selector:
    matchLabels:
      app: aggregated
  topologyKey: zone
  whenUnsatisfiable: ScheduleAnyway
status:
  conditions:
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: InEffect
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: AllHaveNodes
    status: "False"
    type: EmptyTarget
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: NoOverlap
    status: "False"
    type: Conflict
  observedGeneration: 1
  summary: 0 2/2, 1 0/0
  targets:
  - name: "0"
    nodes: 1
    placed: 2
    wanted: 2
  - name: "1"
    nodes: 1
    placed: 0
    wanted: 0
---
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata:
  creationTimestamp: "2027-01-09T12:00:56Z"
  generation: 1
  name: overridden
  namespace: default
  uid: ed4c0684-a02f-4211-b897-3cac21aa27ea
spec:
  division: Weighted
  selector:
    matchExpressions:
    - key: canary
      operator: DoesNotExist
    matchLabels:
      app: overridden
  targets:
  - name: h100
    nodeSelector:
      matchLabels:
        model: h100
        pool: overridden
    weight: 2
  - name: a100
    nodeSelector:
      matchExpressions:
      - key: model
        operator: In
        values:
        - a100
      matchLabels:
        pool: overridden
    overriders:
      annotationsOverrider:
      - operator: add
        value:
          example.com/architecture: ampere
      argsOverrider:
      - containerName: main
        operator: remove
        value:
        - --fp8
      commandOverrider:
      - containerName: main
        operator: add
        value:
        - --ampere
      imageOverrider:
      - component: Registry
        operator: replace
        value: mirror.example.com
      - component: Repository
        operator: add
        predicate:
          path: /spec/initContainers/0/image
        value: -ampere
      - component: Tag
        operator: replace
        value: ampere
      labelsOverrider:
      - operator: add
        value:
          architecture: ampere
      plaintext:
      - operator: add
        path: /spec/containers/0/workingDir
        value: /ampere
    weight: 1
  whenUnsatisfiable: DoNotSchedule
status:
  conditions:
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: InEffect
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: AllHaveNodes
    status: "False"
    type: EmptyTarget
  - lastTransitionTime: "2027-01-09T12:00:57Z"
    message: ""
    observedGeneration: 1
    reason: NoOverlap
    status: "False"
    type: Conflict
  observedGeneration: 1
  summary: h100 1/2, a100 0/1
  targets:
  - name: h100
    nodes: 1
    placed: 1
    wanted: 2
  - name: a100
    nodes: 1
    placed: 0
    wanted: 1
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  annotations:
    gpusched.io/preferred-topology: clique
  creationTimestamp: "2027-01-09T12:00:56Z"
  generation: 1
  name: degraded
  namespace: default
  uid: 9cb7e443-60b2-4b05-b5fc-2ee49eb73930
spec:
  minMember: 3
  scheduleTimeoutSeconds: 600
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  annotations:
    gpusched.io/required-topology: clique
  creationTimestamp: "2027-01-09T12:00:56Z"
  generation: 1
  name: whole
  namespace: default
  uid: 744ef4e5-480b-40bd-a0c1-6179aab88587
spec:
  minMember: 2
  minResources:
    nvidia.com/gpu: 4
  scheduleTimeoutSeconds: 600
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: aggregated
  namespace: default
  uid: c0d7c03b-4ddd-47d8-8b4b-deff26a3a468
spec:
  progressDeadlineSeconds: 600
  replicas: 2
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: aggregated
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: aggregated
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          limits:
            nvidia.com/gpu: "1"
          requests:
            cpu: "1"
            memory: 1Gi
            nvidia.com/gpu: "1"
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: aggregated
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 2
  conditions:
  - lastTransitionTime: "2027-01-09T12:00:59Z"
    lastUpdateTime: "2027-01-09T12:00:59Z"
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: "True"
    type: Available
  - lastTransitionTime: "2027-01-09T12:00:58Z"
    lastUpdateTime: "2027-01-09T12:00:59Z"
    message: ReplicaSet "aggregated-595d4bbb6" has successfully progressed.
    reason: NewReplicaSetAvailable
    status: "True"
    type: Progressing
  observedGeneration: 1
  readyReplicas: 2
  replicas: 2
  terminatingReplicas: 0
  updatedReplicas: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: degraded
  namespace: default
  uid: 2601eb9c-ce5c-4e7c-bfbb-7037b809f0c4
spec:
  progressDeadlineSeconds: 600
  replicas: 3
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: degraded
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: degraded
        scheduling.x-k8s.io/pod-group: degraded
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          limits:
            nvidia.com/gpu: "2"
          requests:
            cpu: "1"
            memory: 1Gi
            nvidia.com/gpu: "2"
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: degraded
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 1
  conditions:
  - lastTransitionTime: "2027-01-09T12:00:58Z"
    lastUpdateTime: "2027-01-09T12:00:59Z"
    message: ReplicaSet "degraded-5f646dc5c5" has successfully progressed.
    reason: NewReplicaSetAvailable
    status: "True"
    type: Progressing
  - lastTransitionTime: "2027-01-09T12:01:01Z"
    lastUpdateTime: "2027-01-09T12:01:01Z"
    message: Deployment does not have minimum availability.
    reason: MinimumReplicasUnavailable
    status: "False"
    type: Available
  observedGeneration: 1
  readyReplicas: 1
  replicas: 3
  terminatingReplicas: 0
  unavailableReplicas: 2
  updatedReplicas: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: overridden
  namespace: default
  uid: 63f57052-2a23-4a4f-888a-6b4acf536b84
spec:
  progressDeadlineSeconds: 600
  replicas: 3
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: overridden
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: overridden
    spec:
      containers:
      - args:
        - --fp8
        - --port=80
        command:
        - serve
        image: example.com/serve@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          claims:
          - name: one-gpu
          requests:
            cpu: "1"
            memory: 1Gi
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      initContainers:
      - image: example.com/init:v1
        imagePullPolicy: IfNotPresent
        name: init
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      nodeSelector:
        pool: overridden
      resourceClaims:
      - name: one-gpu
        resourceClaimTemplateName: one-gpu
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 3
  conditions:
  - lastTransitionTime: "2027-01-09T12:01:00Z"
    lastUpdateTime: "2027-01-09T12:01:00Z"
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: "True"
    type: Available
  - lastTransitionTime: "2027-01-09T12:00:58Z"
    lastUpdateTime: "2027-01-09T12:01:00Z"
    message: ReplicaSet "overridden-765dc7f97" has successfully progressed.
    reason: NewReplicaSetAvailable
    status: "True"
    type: Progressing
  observedGeneration: 1
  readyReplicas: 3
  replicas: 3
  terminatingReplicas: 0
  updatedReplicas: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: whole
  namespace: default
  uid: 7fc83acc-89ce-4b0f-b859-d6de2e8a3f45
spec:
  progressDeadlineSeconds: 600
  replicas: 2
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: whole
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: whole
        scheduling.x-k8s.io/pod-group: whole
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          claims:
          - name: two-gpus
          requests:
            cpu: "1"
            memory: 1Gi
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: whole
      resourceClaims:
      - name: two-gpus
        resourceClaimTemplateName: two-gpus
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 2
  conditions:
  - lastTransitionTime: "2027-01-09T12:00:59Z"
    lastUpdateTime: "2027-01-09T12:00:59Z"
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: "True"
    type: Available
  - lastTransitionTime: "2027-01-09T12:00:58Z"
    lastUpdateTime: "2027-01-09T12:00:59Z"
    message: ReplicaSet "whole-778bb97b5" has successfully progressed.
    reason: NewReplicaSetAvailable
    status: "True"
    type: Progressing
  observedGeneration: 1
  readyReplicas: 2
  replicas: 2
  terminatingReplicas: 0
  updatedReplicas: 2
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "2"
    deployment.kubernetes.io/max-replicas: "3"
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  labels:
    app: aggregated
    pod-template-hash: 595d4bbb6
  name: aggregated-595d4bbb6
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: aggregated
    uid: c0d7c03b-4ddd-47d8-8b4b-deff26a3a468
  uid: 25383537-2715-46d4-b233-e8d260620bfe
spec:
  replicas: 2
  selector:
    matchLabels:
      app: aggregated
      pod-template-hash: 595d4bbb6
  template:
    metadata:
      labels:
        app: aggregated
        pod-template-hash: 595d4bbb6
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          limits:
            nvidia.com/gpu: "1"
          requests:
            cpu: "1"
            memory: 1Gi
            nvidia.com/gpu: "1"
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: aggregated
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 2
  fullyLabeledReplicas: 2
  observedGeneration: 1
  readyReplicas: 2
  replicas: 2
  terminatingReplicas: 0
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "3"
    deployment.kubernetes.io/max-replicas: "4"
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  labels:
    app: degraded
    pod-template-hash: 5f646dc5c5
    scheduling.x-k8s.io/pod-group: degraded
  name: degraded-5f646dc5c5
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: degraded
    uid: 2601eb9c-ce5c-4e7c-bfbb-7037b809f0c4
  uid: 5e7f9b6a-7127-48fd-9f25-c02d808ac3fc
spec:
  replicas: 3
  selector:
    matchLabels:
      app: degraded
      pod-template-hash: 5f646dc5c5
  template:
    metadata:
      labels:
        app: degraded
        pod-template-hash: 5f646dc5c5
        scheduling.x-k8s.io/pod-group: degraded
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          limits:
            nvidia.com/gpu: "2"
          requests:
            cpu: "1"
            memory: 1Gi
            nvidia.com/gpu: "2"
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: degraded
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 1
  fullyLabeledReplicas: 3
  observedGeneration: 1
  readyReplicas: 1
  replicas: 3
  terminatingReplicas: 0
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "3"
    deployment.kubernetes.io/max-replicas: "4"
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  labels:
    app: overridden
    pod-template-hash: 765dc7f97
  name: overridden-765dc7f97
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: overridden
    uid: 63f57052-2a23-4a4f-888a-6b4acf536b84
  uid: 98c35728-b95e-4ff2-98c8-cfa09aaf5ad7
spec:
  replicas: 3
  selector:
    matchLabels:
      app: overridden
      pod-template-hash: 765dc7f97
  template:
    metadata:
      labels:
        app: overridden
        pod-template-hash: 765dc7f97
    spec:
      containers:
      - args:
        - --fp8
        - --port=80
        command:
        - serve
        image: example.com/serve@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          claims:
          - name: one-gpu
          requests:
            cpu: "1"
            memory: 1Gi
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      initContainers:
      - image: example.com/init:v1
        imagePullPolicy: IfNotPresent
        name: init
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      nodeSelector:
        pool: overridden
      resourceClaims:
      - name: one-gpu
        resourceClaimTemplateName: one-gpu
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 3
  fullyLabeledReplicas: 3
  observedGeneration: 1
  readyReplicas: 3
  replicas: 3
  terminatingReplicas: 0
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "2"
    deployment.kubernetes.io/max-replicas: "3"
    deployment.kubernetes.io/revision: "1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  labels:
    app: whole
    pod-template-hash: 778bb97b5
    scheduling.x-k8s.io/pod-group: whole
  name: whole-778bb97b5
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: whole
    uid: 7fc83acc-89ce-4b0f-b859-d6de2e8a3f45
  uid: 9e04a152-34d0-4395-8e97-5d6bed819565
spec:
  replicas: 2
  selector:
    matchLabels:
      app: whole
      pod-template-hash: 778bb97b5
  template:
    metadata:
      labels:
        app: whole
        pod-template-hash: 778bb97b5
        scheduling.x-k8s.io/pod-group: whole
    spec:
      containers:
      - image: example.com/workload:v1
        imagePullPolicy: IfNotPresent
        name: main
        resources:
          claims:
          - name: two-gpus
          requests:
            cpu: "1"
            memory: 1Gi
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      nodeSelector:
        pool: whole
      resourceClaims:
      - name: two-gpus
        resourceClaimTemplateName: two-gpus
      restartPolicy: Always
      schedulerName: gpu-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 2
  fullyLabeledReplicas: 2
  observedGeneration: 1
  readyReplicas: 2
  replicas: 2
  terminatingReplicas: 0
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "-2"
    gpusched.io/spread-cost: "-2"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generateName: aggregated-595d4bbb6-
  generation: 1
  labels:
    app: aggregated
    pod-template-hash: 595d4bbb6
  name: aggregated-595d4bbb6-7c7xg
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: aggregated-595d4bbb6
    uid: 25383537-2715-46d4-b233-e8d260620bfe
  uid: d88c37b3-3586-49f7-8b4e-3da571d1af02
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "1"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: aggregated-0
  nodeSelector:
    pool: aggregated
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  extendedResourceClaimStatus:
    requestMappings:
    - containerName: main
      requestName: container-0-request-0
      resourceName: nvidia.com/gpu
    resourceClaimName: aggregated-595d4bbb6-7c7xg-extended-resources-c7n64
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "-1"
    gpusched.io/spread-cost: "-1"
  creationTimestamp: "2027-01-09T12:00:58Z"
  generateName: aggregated-595d4bbb6-
  generation: 1
  labels:
    app: aggregated
    pod-template-hash: 595d4bbb6
  name: aggregated-595d4bbb6-rgk8k
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: aggregated-595d4bbb6
    uid: 25383537-2715-46d4-b233-e8d260620bfe
  uid: a861d2a5-4309-4d29-bac7-431331602fe6
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "1"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: aggregated-0
  nodeSelector:
    pool: aggregated
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  extendedResourceClaimStatus:
    requestMappings:
    - containerName: main
      requestName: container-0-request-0
      resourceName: nvidia.com/gpu
    resourceClaimName: aggregated-595d4bbb6-rgk8k-extended-resources-t7zdf
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:01:01Z"
  generateName: degraded-5f646dc5c5-
  generation: 1
  labels:
    app: degraded
    pod-template-hash: 5f646dc5c5
    scheduling.x-k8s.io/pod-group: degraded
  name: degraded-5f646dc5c5-5rpvv
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: degraded-5f646dc5c5
    uid: 5e7f9b6a-7127-48fd-9f25-c02d808ac3fc
  uid: 9f3621b4-6a05-41d6-9f1b-047a9bac94c1
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "2"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector:
    pool: degraded
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:01Z"
    message: '0/15 nodes are available: gang default/degraded needs 2 pod(s) placed
      together, and there is room for 0; member degraded-5f646dc5c5-5rpvv: no node
      that it may run on has the room.'
    observedGeneration: 1
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:01:01Z"
  generateName: degraded-5f646dc5c5-
  generation: 1
  labels:
    app: degraded
    pod-template-hash: 5f646dc5c5
    scheduling.x-k8s.io/pod-group: degraded
  name: degraded-5f646dc5c5-dns7q
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: degraded-5f646dc5c5
    uid: 5e7f9b6a-7127-48fd-9f25-c02d808ac3fc
  uid: 5c3de3f4-d099-4672-8f0d-a11ec168f347
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "2"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector:
    pool: degraded
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:01Z"
    message: '0/15 nodes are available: gang default/degraded needs 2 pod(s) placed
      together, and there is room for 0; member degraded-5f646dc5c5-5rpvv: no node
      that it may run on has the room.'
    observedGeneration: 1
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  generateName: degraded-5f646dc5c5-
  generation: 1
  labels:
    app: degraded
    pod-template-hash: 5f646dc5c5
    scheduling.x-k8s.io/pod-group: degraded
  name: degraded-5f646dc5c5-hvxq5
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: degraded-5f646dc5c5
    uid: 5e7f9b6a-7127-48fd-9f25-c02d808ac3fc
  uid: 53c5479b-06c0-4d7a-a38f-b954c976b1fd
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "2"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: degraded-0
  nodeSelector:
    pool: degraded
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:58Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:59Z"
  generation: 1
  name: extended
  namespace: default
  uid: 13e8c770-0b00-49a3-b8be-0e8300de07f1
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "2"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: claims-0
  nodeSelector:
    pool: claims
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  extendedResourceClaimStatus:
    requestMappings:
    - containerName: main
      requestName: container-0-request-0
      resourceName: nvidia.com/gpu
    resourceClaimName: extended-extended-resources-cdlhl
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:01:00Z"
  generation: 1
  name: fabric
  namespace: default
  uid: 8eeb9383-d54c-496c-a3a0-775827f2e4cd
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: fabric
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector:
    pool: fabric
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: fabric
    resourceClaimName: fabric
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:59Z"
  generation: 1
  name: mig
  namespace: default
  uid: ffe802f1-ca34-49f6-86a4-4f5957f53791
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: mig
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: mig-0
  nodeSelector:
    pool: mig
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: mig
    resourceClaimName: mig
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:01:00Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "-2"
    example.com/architecture: ampere
    gpusched.io/spread-booking: F3XMETKX4E7AM2QF2HOYBA472W
    gpusched.io/spread-cost: "-2"
    gpusched.io/spread-target: overridden/a100
    gpusched.io/spread-warning: image example.com/serve@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
      lost its digest and became mirror.example.com/serve:ampere
  creationTimestamp: "2027-01-09T12:00:59Z"
  generateName: overridden-765dc7f97-
  generation: 1
  labels:
    app: overridden
    architecture: ampere
    pod-template-hash: 765dc7f97
  name: overridden-765dc7f97-588x7
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: overridden-765dc7f97
    uid: 98c35728-b95e-4ff2-98c8-cfa09aaf5ad7
  uid: 302366e7-6dd4-49e6-97fb-e443f72a4c7c
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: pool
            operator: In
            values:
            - overridden
          - key: model
            operator: In
            values:
            - a100
  containers:
  - args:
    - --port=80
    command:
    - serve
    - --ampere
    image: mirror.example.com/serve:ampere
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: one-gpu
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    workingDir: /ampere
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  initContainers:
  - image: example.com/init-ampere:v1
    imagePullPolicy: IfNotPresent
    name: init
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  nodeName: overridden-a100
  nodeSelector:
    pool: overridden
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: one-gpu
    resourceClaimTemplateName: one-gpu
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  resourceClaimStatuses:
  - name: one-gpu
    resourceClaimName: overridden-765dc7f97-588x7-one-gpu-wp8dj
  startTime: "2027-01-09T12:01:00Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "-1"
    gpusched.io/spread-booking: ZYNRQXW4GBCSN5KEKJ34PEG3WT
    gpusched.io/spread-cost: "-1"
    gpusched.io/spread-target: overridden/h100
  creationTimestamp: "2027-01-09T12:00:59Z"
  generateName: overridden-765dc7f97-
  generation: 1
  labels:
    app: overridden
    pod-template-hash: 765dc7f97
  name: overridden-765dc7f97-79qqd
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: overridden-765dc7f97
    uid: 98c35728-b95e-4ff2-98c8-cfa09aaf5ad7
  uid: 0d6ad3c6-2a2d-4fdf-95bf-9f3485f23ad4
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: model
            operator: In
            values:
            - h100
          - key: pool
            operator: In
            values:
            - overridden
  containers:
  - args:
    - --fp8
    - --port=80
    command:
    - serve
    image: example.com/serve@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: one-gpu
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  initContainers:
  - image: example.com/init:v1
    imagePullPolicy: IfNotPresent
    name: init
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  nodeName: overridden-h100
  nodeSelector:
    pool: overridden
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: one-gpu
    resourceClaimTemplateName: one-gpu
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  resourceClaimStatuses:
  - name: one-gpu
    resourceClaimName: overridden-765dc7f97-79qqd-one-gpu-ngzdz
  startTime: "2027-01-09T12:01:00Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "-3"
    gpusched.io/spread-booking: RQW3CRJ2PFLSDBP374WAS7BOVO
    gpusched.io/spread-cost: "-3"
    gpusched.io/spread-target: overridden/h100
  creationTimestamp: "2027-01-09T12:00:59Z"
  generateName: overridden-765dc7f97-
  generation: 1
  labels:
    app: overridden
    pod-template-hash: 765dc7f97
  name: overridden-765dc7f97-z72bl
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: overridden-765dc7f97
    uid: 98c35728-b95e-4ff2-98c8-cfa09aaf5ad7
  uid: 0f167d53-e868-4373-b720-b255991b354c
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: model
            operator: In
            values:
            - h100
          - key: pool
            operator: In
            values:
            - overridden
  containers:
  - args:
    - --fp8
    - --port=80
    command:
    - serve
    image: example.com/serve@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: one-gpu
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  initContainers:
  - image: example.com/init:v1
    imagePullPolicy: IfNotPresent
    name: init
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  nodeName: overridden-h100
  nodeSelector:
    pool: overridden
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: one-gpu
    resourceClaimTemplateName: one-gpu
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  resourceClaimStatuses:
  - name: one-gpu
    resourceClaimName: overridden-765dc7f97-z72bl-one-gpu-5v8zz
  startTime: "2027-01-09T12:01:00Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:01:00Z"
  generation: 1
  name: share
  namespace: default
  uid: cd6b3aae-1d30-4d3d-b756-912aabd84241
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: share
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: shares-0
  nodeSelector:
    pool: shares
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: share
    resourceClaimName: share
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:01:00Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: shared-0
  namespace: default
  uid: e39ac5c3-cb02-4a09-ba76-5444b2232b71
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: shared
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: claims-0
  nodeSelector:
    pool: claims
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: shared
    resourceClaimName: shared
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  generation: 1
  name: shared-1
  namespace: default
  uid: e252909b-3d50-4847-aa73-2886ec8afbef
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: shared
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: claims-0
  nodeSelector:
    pool: claims
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: shared
    resourceClaimName: shared
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    gpusched.io/gpu-type: capped-h100
  creationTimestamp: "2027-01-09T12:01:00Z"
  generation: 1
  name: typed
  namespace: default
  uid: 84860f84-991e-4ce3-9da5-0ac9c82ca995
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      limits:
        nvidia.com/gpu: "1"
      requests:
        cpu: "1"
        memory: 1Gi
        nvidia.com/gpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:01:00Z"
    message: '0/15 nodes are available: needs a GPU of type capped-h100 (annotation
      gpusched.io/gpu-type); no node has type capped-h100; the types present are:
      a100-40gb, h100, unknown.'
    observedGeneration: 1
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  generateName: whole-778bb97b5-
  generation: 1
  labels:
    app: whole
    pod-template-hash: 778bb97b5
    scheduling.x-k8s.io/pod-group: whole
  name: whole-778bb97b5-dnzmn
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: whole-778bb97b5
    uid: 9e04a152-34d0-4395-8e97-5d6bed819565
  uid: 54c0ce52-90e7-4db2-8b6c-1d53289217b9
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: two-gpus
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: whole-0
  nodeSelector:
    pool: whole
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: two-gpus
    resourceClaimTemplateName: two-gpus
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  resourceClaimStatuses:
  - name: two-gpus
    resourceClaimName: whole-778bb97b5-dnzmn-two-gpus-v9qc5
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  generateName: whole-778bb97b5-
  generation: 1
  labels:
    app: whole
    pod-template-hash: 778bb97b5
    scheduling.x-k8s.io/pod-group: whole
  name: whole-778bb97b5-qrvhw
  namespace: default
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: whole-778bb97b5
    uid: 9e04a152-34d0-4395-8e97-5d6bed819565
  uid: ac5bbf6f-795f-4d19-a838-00ec6affc5ca
spec:
  containers:
  - image: example.com/workload:v1
    imagePullPolicy: IfNotPresent
    name: main
    resources:
      claims:
      - name: two-gpus
      requests:
        cpu: "1"
        memory: 1Gi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: whole-0
  nodeSelector:
    pool: whole
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  resourceClaims:
  - name: two-gpus
    resourceClaimTemplateName: two-gpus
  restartPolicy: Always
  schedulerName: gpu-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2027-01-09T12:00:59Z"
    status: "True"
    type: Ready
  phase: Running
  qosClass: Burstable
  resourceClaimStatuses:
  - name: two-gpus
    resourceClaimName: whole-778bb97b5-qrvhw-two-gpus-gtfcx
  startTime: "2027-01-09T12:00:59Z"
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/extended-resource-claim: "true"
  creationTimestamp: "2027-01-09T12:00:58Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: aggregated-595d4bbb6-7c7xg-extended-resources-c7n64
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: aggregated-595d4bbb6-7c7xg
    uid: d88c37b3-3586-49f7-8b4e-3da571d1af02
  uid: 8c7698bd-b24c-4a5d-8f3a-13ad08decef0
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: container-0-request-0
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:58Z"
    devices:
      results:
      - device: gpu-1
        driver: gpu.nvidia.com
        pool: aggregated-0
        request: container-0-request-0
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - aggregated-0
  reservedFor:
  - name: aggregated-595d4bbb6-7c7xg
    resource: pods
    uid: d88c37b3-3586-49f7-8b4e-3da571d1af02
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/extended-resource-claim: "true"
  creationTimestamp: "2027-01-09T12:00:58Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: aggregated-595d4bbb6-rgk8k-extended-resources-t7zdf
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: aggregated-595d4bbb6-rgk8k
    uid: a861d2a5-4309-4d29-bac7-431331602fe6
  uid: 76253873-98c7-458c-90d4-ec6885209ea1
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: container-0-request-0
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:58Z"
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: aggregated-0
        request: container-0-request-0
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - aggregated-0
  reservedFor:
  - name: aggregated-595d4bbb6-rgk8k
    resource: pods
    uid: a861d2a5-4309-4d29-bac7-431331602fe6
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/extended-resource-claim: "true"
  creationTimestamp: "2027-01-09T12:00:59Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: extended-extended-resources-cdlhl
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: extended
    uid: 13e8c770-0b00-49a3-b8be-0e8300de07f1
  uid: b410e2a1-f7a6-4a24-a326-10651b241d1c
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 2
        deviceClassName: gpu.nvidia.com
      name: container-0-request-0
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-2
        driver: gpu.nvidia.com
        pool: claims-0
        request: container-0-request-0
      - device: gpu-3
        driver: gpu.nvidia.com
        pool: claims-0
        request: container-0-request-0
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - claims-0
  reservedFor:
  - name: extended
    resource: pods
    uid: 13e8c770-0b00-49a3-b8be-0e8300de07f1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  creationTimestamp: "2027-01-09T12:01:00Z"
  name: fabric
  namespace: default
  uid: 2285c4d6-8cca-4929-b907-31f8a172f3cc
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: fabric.example.com
      name: gpu
status: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    gpusched.io/fenced-version: "272"
  creationTimestamp: "2027-01-09T12:00:56Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: fenced
  namespace: default
  uid: 60088a2c-163b-4431-8f55-0b9f08f92d81
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  creationTimestamp: "2027-01-09T12:00:59Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: mig
  namespace: default
  uid: c4568228-4ca0-4c0e-81b1-aadaeacc383b
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: mig.nvidia.com
        selectors:
        - cel:
            expression: device.attributes["gpu.nvidia.com"].profile == "3g.40gb"
      name: mig
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:01:00Z"
    devices:
      results:
      - device: gpu-0-mig-3g40gb-9-4
        driver: gpu.nvidia.com
        pool: mig-0
        request: mig
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - mig-0
  reservedFor:
  - name: mig
    resource: pods
    uid: ffe802f1-ca34-49f6-86a4-4f5957f53791
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/pod-claim-name: one-gpu
  creationTimestamp: "2027-01-09T12:00:59Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: overridden-765dc7f97-588x7-one-gpu-
  name: overridden-765dc7f97-588x7-one-gpu-wp8dj
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: overridden-765dc7f97-588x7
    uid: 302366e7-6dd4-49e6-97fb-e443f72a4c7c
  uid: bf2e10d9-961e-4d8a-97d3-a716646f05d7
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: overridden-a100
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - overridden-a100
  reservedFor:
  - name: overridden-765dc7f97-588x7
    resource: pods
    uid: 302366e7-6dd4-49e6-97fb-e443f72a4c7c
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/pod-claim-name: one-gpu
  creationTimestamp: "2027-01-09T12:00:59Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: overridden-765dc7f97-79qqd-one-gpu-
  name: overridden-765dc7f97-79qqd-one-gpu-ngzdz
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: overridden-765dc7f97-79qqd
    uid: 0d6ad3c6-2a2d-4fdf-95bf-9f3485f23ad4
  uid: e06bf8f2-de98-4eaa-b2da-aeb41819025d
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: overridden-h100
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - overridden-h100
  reservedFor:
  - name: overridden-765dc7f97-79qqd
    resource: pods
    uid: 0d6ad3c6-2a2d-4fdf-95bf-9f3485f23ad4
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/pod-claim-name: one-gpu
  creationTimestamp: "2027-01-09T12:00:59Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: overridden-765dc7f97-z72bl-one-gpu-
  name: overridden-765dc7f97-z72bl-one-gpu-5v8zz
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: overridden-765dc7f97-z72bl
    uid: 0f167d53-e868-4373-b720-b255991b354c
  uid: eaeb83ce-07b5-489a-b698-c0beda915a6b
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-1
        driver: gpu.nvidia.com
        pool: overridden-h100
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - overridden-h100
  reservedFor:
  - name: overridden-765dc7f97-z72bl
    resource: pods
    uid: 0f167d53-e868-4373-b720-b255991b354c
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  creationTimestamp: "2027-01-09T12:01:00Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: share
  namespace: default
  uid: 4c765314-7c3d-45bb-9b6e-718eec47cef4
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        capacity:
          requests:
            memory: 50Gi
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:01:00Z"
    devices:
      results:
      - consumedCapacity:
          memory: 50Gi
        device: gpu-0
        driver: gpu.nvidia.com
        pool: shares-0
        request: gpu
        shareID: f9432dfe-c309-4615-8437-e67d823d134f
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - shares-0
  reservedFor:
  - name: share
    resource: pods
    uid: cd6b3aae-1d30-4d3d-b756-912aabd84241
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  creationTimestamp: "2027-01-09T12:00:58Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  name: shared
  namespace: default
  uid: 44aa31f6-e77d-4b76-bcfd-b9d97617a1e7
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 1
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:58Z"
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: claims-0
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - claims-0
  reservedFor:
  - name: shared-0
    resource: pods
    uid: e39ac5c3-cb02-4a09-ba76-5444b2232b71
  - name: shared-1
    resource: pods
    uid: e252909b-3d50-4847-aa73-2886ec8afbef
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/pod-claim-name: two-gpus
  creationTimestamp: "2027-01-09T12:00:58Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: whole-778bb97b5-dnzmn-two-gpus-
  name: whole-778bb97b5-dnzmn-two-gpus-v9qc5
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: whole-778bb97b5-dnzmn
    uid: 54c0ce52-90e7-4db2-8b6c-1d53289217b9
  uid: 3d2bc23b-269d-4cf6-adb8-2258f98c2978
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 2
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: whole-0
        request: gpu
      - device: gpu-1
        driver: gpu.nvidia.com
        pool: whole-0
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - whole-0
  reservedFor:
  - name: whole-778bb97b5-dnzmn
    resource: pods
    uid: 54c0ce52-90e7-4db2-8b6c-1d53289217b9
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  annotations:
    resource.kubernetes.io/pod-claim-name: two-gpus
  creationTimestamp: "2027-01-09T12:00:58Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: whole-778bb97b5-qrvhw-two-gpus-
  name: whole-778bb97b5-qrvhw-two-gpus-gtfcx
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: whole-778bb97b5-qrvhw
    uid: ac5bbf6f-795f-4d19-a838-00ec6affc5ca
  uid: d0757e44-90d1-4e5b-be7a-5629dfb9348e
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 2
        deviceClassName: gpu.nvidia.com
      name: gpu
status:
  allocation:
    allocationTimestamp: "2027-01-09T12:00:59Z"
    devices:
      results:
      - device: gpu-2
        driver: gpu.nvidia.com
        pool: whole-0
        request: gpu
      - device: gpu-3
        driver: gpu.nvidia.com
        pool: whole-0
        request: gpu
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - whole-0
  reservedFor:
  - name: whole-778bb97b5-qrvhw
    resource: pods
    uid: ac5bbf6f-795f-4d19-a838-00ec6affc5ca
---
apiVersion: gpusched.io/v1alpha1
kind: PodSchedulingContext
metadata:
  creationTimestamp: "2027-01-09T12:01:00Z"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: gpu-scheduler
  name: fabric
  namespace: default
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: Pod
    name: fabric
    uid: 8eeb9383-d54c-496c-a3a0-775827f2e4cd
  uid: d749b47c-987e-4ad2-bd3e-0870aeb55b42
spec:
  potentialNodes:
  - fabric-0
  - fabric-2
  - fabric-1
  selectedNode: fabric-0
status:
  resourceClaims:
  - name: fabric
    unsuitableNodes:
    - fabric-2

groups:
  - name: gpusched
    rules:
      - alert: GPUSchedulerHasNoLeader
        expr: absent(gpusched_leader{job="gpu-scheduler"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of gpu-scheduler is leading.
          description: Its pods are not being scheduled. If it crashed and deviceGuard is Enforce, other schedulers cannot allocate from the drivers that its pods use.
      - alert: GPUSchedulerWebhooksUnreachable
        expr: gpusched_webhooks_reachable{job="gpu-scheduler"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API server does not reach the webhooks of gpu-scheduler.
          description: Other schedulers are not checked. With deviceGuard set to Enforce, gpu-scheduler allocates no claims. The event WebhooksUnreachable gives the cause.
      - alert: GPUSchedulerErrors
        expr: sum(rate(scheduler_schedule_attempts_total{job="gpu-scheduler", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scheduling attempts keep ending in errors.
          description: The leader's log and the pods' FailedScheduling events give the cause.
      - alert: GPUSchedulerPodsPending
        expr: sum by (reason) (gpusched_pending_pods{job="gpu-scheduler"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: For an hour there have been pods pending with reason {{ $labels.reason }}.
          description: Each pod's PodScheduled condition says what it lacks.
      - alert: GPUSchedulerSpreadDrift
        expr: max by (namespace, policy, reason) (gpusched_spread_drift_replicas{job="gpu-scheduler"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: SpreadPolicy {{ $labels.namespace }}/{{ $labels.policy }} is off its ratio, with reason {{ $labels.reason }}.
          description: The message of the policy's Balanced condition names the target or the workload.
      - alert: GPUSchedulerDevicesUnhealthy
        expr: sum by (type, pool) (gpusched_devices_unhealthy{job="gpu-scheduler"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} devices of type {{ $labels.type }} in pool {{ $labels.pool }} are unhealthy."
          description: Look for taints in their ResourceSlices, for DeviceTaintRules, and for a driver or device plugin that has stopped.
      - alert: GPUSchedulerGuardKeepsDenying
        expr: sum(rate(gpusched_guard_denials_total{job="gpu-scheduler"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Another scheduler keeps trying to allocate devices that are taken.
          description: Its pods are being delayed. Give them schedulerName gpu-scheduler, or give each scheduler its own nodes.
      - alert: GPUSchedulerAllocatorSlow
        expr: histogram_quantile(0.99, sum by (le, step) (rate(gpusched_allocator_duration_seconds_bucket{job="gpu-scheduler"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One in a hundred {{ $labels.step }} steps takes over 250 ms.
          description: The leader is short of CPU, or some claims need a long search.

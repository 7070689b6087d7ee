# Every argument of every plugin.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: gpu-scheduler
    pluginConfig:
      - name: GPU
        args:
          bindingTimeout: 5m
          strategy: Pack
          gpuTypes:
            - {type: capped-h100, product: H100, nodeLabels: {power: capped}}
            - {type: c500, resources: [metax-tech.com/gpu]}
            - {type: instinct, drivers: [gpu.amd.com]}
      - name: Handshake
        args: {timeout: 10m}
      - name: Starvation
        args: {holdAfter: 1s, holdFor: 1h, maxHolds: 8}
  - schedulerName: gpu-spreader
    pluginConfig:
      - name: GPU
        args: {strategy: Spread}

# Moves pods off nodes that have over 85% of their CPU requested. It needs no metrics.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: requests
    pluginConfig:
      - name: LowNodeUtilization
        args:
          thresholds:
            cpu: 30
          targetThresholds:
            cpu: 85
    plugins:
      balance:
        enabled:
          - LowNodeUtilization

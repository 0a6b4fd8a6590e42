# The policy of usage_trace.py, for every mode. The simulation answers the queries.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
metricsProviders:
  - source: Prometheus
    prometheus:
      url: http://prometheus.monitoring.svc:9090
profiles:
  - name: cool-hot-nodes
    pluginConfig:
      - name: DefaultEvictor
        args:
          nodeFit: true
      - name: LowNodeUtilization
        args:
          thresholds:
            MetricResource: 50
          targetThresholds:
            MetricResource: 70
          metricsUtilization:
            source: Prometheus
            prometheus:
              query: instance:node_cpu_utilisation:rate5m
    plugins:
      balance:
        enabled: [LowNodeUtilization]
trimtab:
  metrics:
    MetricResource:
      podQuery: sum by (namespace, pod) (rate(container_cpu_usage_seconds_total{container!=""}[5m]))

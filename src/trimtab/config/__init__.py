"""KubeSchedulerConfiguration and DeschedulerPolicy: load, default, validate."""

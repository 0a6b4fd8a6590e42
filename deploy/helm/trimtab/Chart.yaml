apiVersion: v2
name: trimtab
description: A Kubernetes scheduler and descheduler on one placement engine
type: application
version: 0.2.0
appVersion: 0.2.0

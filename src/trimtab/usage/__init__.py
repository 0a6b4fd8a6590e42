"""Measured load: Prometheus and metrics-server."""

from trimtab.usage.reader import UsageReader

__all__ = ["UsageReader"]

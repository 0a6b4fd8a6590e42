"""Health, metrics and traces of a long-running process."""

"""Where a pod goes."""

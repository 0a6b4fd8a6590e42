"""The loop that places pending pods on a live cluster."""

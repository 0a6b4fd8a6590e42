"""The Kubernetes API: credentials, requests, list-and-watch, leases."""

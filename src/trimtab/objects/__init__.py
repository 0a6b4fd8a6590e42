"""Kubernetes objects as narrow structs, and reading them from files."""

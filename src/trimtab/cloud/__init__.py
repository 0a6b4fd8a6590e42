"""Asks a cloud what has become of the machine behind a node."""

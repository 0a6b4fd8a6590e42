"""The loops that apply plans to a live cluster."""

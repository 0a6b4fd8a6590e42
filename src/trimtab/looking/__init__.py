"""The read-only work behind `plan`, `explain`, `snapshot` and `check`."""

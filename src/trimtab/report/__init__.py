"""Plans and explanations as tables and JSON."""

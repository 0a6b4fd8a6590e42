"""Plans evictions in cycles, carries them out, and follows each to its landing."""

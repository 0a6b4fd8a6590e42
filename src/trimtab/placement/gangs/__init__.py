"""Groups of pods that get at least their minimum of places, or none."""

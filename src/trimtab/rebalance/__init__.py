"""What should move, and whether the move is safe."""

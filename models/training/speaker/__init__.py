"""Training of the active speaker model."""

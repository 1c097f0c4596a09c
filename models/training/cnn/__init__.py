"""Training of the proposal and refinement networks."""

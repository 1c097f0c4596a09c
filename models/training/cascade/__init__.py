"""Training of the sliding-window cascade."""

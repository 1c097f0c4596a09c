"""The active speaker model and its features."""

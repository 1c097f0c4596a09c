"""Training of the baseline detectors."""

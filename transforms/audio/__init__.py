"""Audio samples and features, aligned with the video frames."""

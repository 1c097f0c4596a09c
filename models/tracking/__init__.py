"""Frame-to-frame face tracking."""

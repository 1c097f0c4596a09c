"""Settings, errors, source files and model loading."""

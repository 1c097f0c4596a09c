"""Training of the bundled face embedder, by distillation."""

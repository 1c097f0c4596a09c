"""Model training from labeled images. Most modules need the `train` extra; indexing never imports those."""

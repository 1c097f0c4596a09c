"""Face detection in still images, for `detect`, `evaluate` and photo search."""

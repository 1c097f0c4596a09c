"""The index on disk: schemas, table builders, checkpoints, commits and readers."""

"""The Beam-free work behind the six indexing transforms, and their element types."""

"""Worker processes, and the Beam code that drives them."""

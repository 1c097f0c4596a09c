"""A static HTML report for browsing an index."""

"""Unbounded input: live streams and watched directories."""

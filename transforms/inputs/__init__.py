"""Readers for user-supplied files other than video."""

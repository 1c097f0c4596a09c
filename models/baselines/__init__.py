"""Baseline detectors from two published papers. docs/papers.md lists the choices that the papers leave open."""

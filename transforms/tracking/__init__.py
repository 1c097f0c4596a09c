"""Shots, tracks, active speakers and people, from per-frame detections."""

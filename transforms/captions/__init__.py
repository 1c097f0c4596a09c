"""Transcripts from sidecar files, subtitle streams and closed captions."""

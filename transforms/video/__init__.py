"""Video streams: probing, chunk planning, decoding and timestamps."""

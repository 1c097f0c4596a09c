"""The stages between a recording and its tables: plain code, under thin Beam transforms."""

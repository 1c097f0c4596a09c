"""Face detection in decoded video frames. This package does no I/O and does not import Beam."""

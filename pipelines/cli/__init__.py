"""The `facetracks` command line, with one module per command.

Commands import their implementation when they are called, so that `facetracks --help` loads neither NumPy nor Beam.
"""

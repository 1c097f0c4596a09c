"""Detect and track faces in broadcast video. `__init__.pyi` lists the public names, and docs/python.md describes them.

Each name is imported on first use, so a program that runs no pipeline never imports Beam.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

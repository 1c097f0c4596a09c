"""Numba compilation, SIMD primitives and vector operations."""

"""Numba's kernels and the array types that they take, and compiled helpers that many parts share."""

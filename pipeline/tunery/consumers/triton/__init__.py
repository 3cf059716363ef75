"""Triton's own autotune cache."""

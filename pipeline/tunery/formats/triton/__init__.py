"""Triton's configs and autotune cache, and its captured calls as problems."""

"""Telling right kernels from wrong ones. `checker` has the steps, and docs/measurement.md the reasons."""

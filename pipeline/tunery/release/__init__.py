"""A release on disk: its manifest, its plans, and opening it from Python."""

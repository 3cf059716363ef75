"""Plumbing that knows nothing of tuning: files, locks, processes and messages."""

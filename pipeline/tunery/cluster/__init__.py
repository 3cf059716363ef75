"""Spreading jobs over devices."""

"""Bringing a release to an application: copying it, and the variables that load it."""

"""Comparing two releases or databases, and the gate that a new release must pass."""

"""Releases: writing them from a store, verifying them and reading them."""

"""Consumers: the libraries that read a release's files."""

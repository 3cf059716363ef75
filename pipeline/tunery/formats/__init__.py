"""The files of the libraries that we tune."""

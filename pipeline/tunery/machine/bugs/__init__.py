"""Packing a faulty candidate for the vendor of its library."""

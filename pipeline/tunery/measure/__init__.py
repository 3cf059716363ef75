"""Checking and timing candidates on one device."""

"""The providers that ship with Tunery."""

"""The `miopen` provider."""

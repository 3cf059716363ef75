"""The `hipdnn` provider."""

"""The `cudnn` provider."""

"""The calls of PyTorch's operators, as plain data and as problems. Nothing here imports PyTorch."""

PYTORCH = "pytorch"
"""In a capture it stands where a consumer's name would. PyTorch loads no files, so it has no consumer."""

"""The consumers for matrix products, hipBLASLt and PyTorch's TunableOp, and what they share."""

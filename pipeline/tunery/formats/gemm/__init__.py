"""The logs and files of hipBLASLt, cuBLASLt, rocBLAS and PyTorch's TunableOp."""

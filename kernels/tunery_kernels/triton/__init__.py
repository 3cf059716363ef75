"""The providers `triton` and `triton-interpreter`: captured kernels under `triton.autotune`."""

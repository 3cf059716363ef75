"""The providers `hipblaslt` and `cublaslt`, whose libraries have nearly the same C API."""

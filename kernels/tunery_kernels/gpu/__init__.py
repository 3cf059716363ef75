"""One thin layer over the HIP and CUDA runtimes."""

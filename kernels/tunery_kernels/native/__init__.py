"""The `kernels` provider: our own GPU kernels, compiled at run time."""

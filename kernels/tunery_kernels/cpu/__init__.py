"""The `cpu` provider: NumPy solvers."""

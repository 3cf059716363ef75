"""PyTorch's TunableOp, which takes the solution for a call from a results file."""

NAME = "tunableop"

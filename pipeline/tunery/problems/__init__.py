"""The model of what is tuned: tensors, nodes, problems, and the interface of an operation."""

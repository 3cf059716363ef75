"""Matrix products as BLAS states them, and the problems that they are.

    D = activation(alpha * scale_a * scale_b * op(A) @ op(B) + bias + beta * C)

BLAS is column-major and problems are row-major, so a problem computes the transpose: its `a` is B, and its `b` is A.
"""

"""Integer division that rounds up, as in counting the blocks that cover an array."""


def ceil_div(count: int, size: int) -> int:
    """How many parts of `size` are needed to hold `count`."""
    return (count + size - 1) // size

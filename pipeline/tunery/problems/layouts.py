"""Naming the layout, such as NHWC, that tensors' strides stand for.

A tensor with size-1 axes fits several layouts. The choice among them follows MIOpen's, since its keys hold the name.
"""

from collections.abc import Sequence

from tunery.problems.graph import LAYOUTS, Tensor, packed_strides


def default_layout(spatial_rank: int) -> str:
    return "NCHW" if spatial_rank == 2 else "NCDHW"


def channels_last_layout(spatial_rank: int) -> str:
    return "NHWC" if spatial_rank == 2 else "NDHWC"


def named_layouts(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    """A layout for each tensor, the same one if any fits them all. Empty if a tensor is packed in none."""
    fitting = [tensor.layouts for tensor in tensors]
    if not all(fitting):
        return ()
    common = [layout for layout in fitting[0] if all(layout in layouts for layouts in fitting)]
    if not common:
        return tuple(_most_literal(layouts, [tensor]) for tensor, layouts in zip(tensors, fitting, strict=True))
    for layout in common:
        if _strides_fall(tensors, layout):
            return (layout,) * len(tensors)
    return (_most_literal(common, tensors),) * len(tensors)


def layouts_depend_on_version(tensors: Sequence[Tensor]) -> bool:
    """Whether one layout fits all only if size-1 axes are ignored, as MIOpen does from ROCm 7."""
    layouts = set(named_layouts(tensors))
    return len(layouts) == 1 and not _strides_fall(tensors, layouts.pop())


def _strides_fall(tensors: Sequence[Tensor], layout: str) -> bool:
    """Whether strides never grow from the layout's slowest axis to its fastest, those of size-1 axes included."""
    for tensor in tensors:
        strides = [tensor.strides[axis] for axis in LAYOUTS[layout]]
        if strides != sorted(strides, reverse=True):
            return False
    return True


def _most_literal(layouts: Sequence[str], tensors: Sequence[Tensor]) -> str:
    """The layout whose strides most of the tensors have exactly, on size-1 axes too."""

    def exact_matches(layout: str) -> int:
        return sum(1 for tensor in tensors if tensor.strides == packed_strides(tensor.dims, layout))

    return max(layouts, key=exact_matches)

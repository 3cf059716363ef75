"""The sizes and layouts that the flags of a driver command state."""

from tunery.errors import InputError
from tunery.formats.miopen.flags import Flags
from tunery.problems.conv import FPROP, Conv, with_output
from tunery.problems.graph import LAYOUTS, Dims
from tunery.problems.layouts import default_layout

_LAYOUT_FLAGS = ("in_layout", "fil_layout", "out_layout")
# The last C is a short vector of channels.
_VECTORISED_LAYOUTS = ("NCHWC", "CHWNC")


def spatial_rank(flags: Flags) -> int:
    return int(flags.choice("spatial_dim", ("2", "3")))


def layout_of(flags: Flags, flag_name: str, rank: int) -> str:
    """The layout that a flag names, or the default one."""
    return flags.text(flag_name).upper() or default_layout(rank)


def is_vectorised(flags: Flags) -> bool:
    """Whether one of a convolution's tensors is given a vectorised layout."""
    return any(flags.text(flag_name).upper() in _VECTORISED_LAYOUTS for flag_name in _LAYOUT_FLAGS)


def known_layout(name: str, dims: Dims) -> str:
    """The one of our layouts that a name stands for, or else the name itself.

    MIOpen logs a layout by sorting the strides, so size-1 axes can give such names as NHCW for NHWC.
    """
    if name in _VECTORISED_LAYOUTS:
        return name.removesuffix("C")
    default = default_layout(len(dims) - 2)
    if name in LAYOUTS or sorted(name) != sorted(default):
        return name
    sizes = dict(zip(default, dims, strict=True))

    def long_axes(layout: str) -> list[str]:
        return [axis for axis in layout if sizes[axis] > 1]

    # A tensor in the default layout is always logged as that, so the default is tried last.
    others = [layout for layout in LAYOUTS if len(layout) == len(dims) and layout != default]
    for layout in [*others, default]:
        if long_axes(layout) == long_axes(name):
            return layout
    return name


def conv_geometry(flags: Flags, op: str, dtype: str, *, transposed: bool, logged: bool) -> Conv:
    """The convolution of the flags that `conv` and the fusions share. A transposed one comes as its ordinary equal."""
    rank = spatial_rank(flags)
    stated = _stated_conv(flags, op, dtype, rank, k_is_for_one_group=transposed and logged)
    pad_mode = flags.choice("pad_mode", ("default", "conv", "same", "valid"))
    layouts = [layout_of(flags, flag_name, rank) for flag_name in _LAYOUT_FLAGS]
    if transposed:
        conv = with_output(stated, flags.axes("trans_output_pad", rank))
        layouts.reverse()  # its input is the ordinary convolution's result
    else:
        conv = with_output(stated._replace(pad=_padding(stated, pad_mode)), None)
    known_layouts = tuple(known_layout(name, dims) for name, dims in zip(layouts, conv.dims, strict=True))
    conv = conv._replace(layouts=known_layouts).checked()

    # MIOpen clamps the output to 1 and carries on, and its databases hold such keys. But typed by
    # hand for a forward pass, which frameworks refuse, it is a mistake.
    if op == FPROP and not logged and not transposed and _filter_overhangs(conv):
        raise InputError(f"the filter {list(conv.filter)} is larger than the padded input {list(conv.image)}")
    return conv


def _stated_conv(flags: Flags, op: str, dtype: str, rank: int, *, k_is_for_one_group: bool) -> Conv:
    """The sizes as the flags give them. The output's size and the layouts are still to be filled in."""
    groups = max(1, flags.number("group_count"))
    batch_size = flags.number("batchsize")
    in_channels = flags.number("in_channels")
    out_channels = flags.number("out_channels")
    if k_is_for_one_group:  # as MIOpen logs a transposed convolution
        out_channels *= groups
    image = flags.axes("in", rank)
    return Conv(
        op=op,
        n=batch_size,
        c=in_channels,
        k=out_channels,
        groups=groups,
        image=image,
        filter=flags.axes("fil", rank),
        out=image,
        pad=flags.axes("pad", rank),
        stride=flags.axes("conv_stride", rank),
        dilation=flags.axes("dilation", rank),
        dtypes=(dtype, dtype, dtype),
        layouts=(),
    ).checked()


def _padding(conv: Conv, pad_mode: str) -> Dims:
    """The padding under TensorFlow's modes `same` and `valid`, which the driver ignores for a dilated filter."""
    is_dilated = max(conv.dilation) > 1 and max(conv.filter) > 1
    if is_dilated or pad_mode not in ("same", "valid"):
        return conv.pad
    if pad_mode == "valid":
        return (0,) * len(conv.pad)
    return tuple(map(_same_padding, conv.image, conv.filter, conv.stride))


def _same_padding(image_size: int, filter_size: int, stride: int) -> int:
    """Half of what the filter sticks out over the image's end in its last position."""
    last_position = (image_size - 1) // stride * stride
    overhang = last_position + filter_size - image_size
    return max(overhang, 0) // 2


def _filter_overhangs(conv: Conv) -> bool:
    for image_size, filter_size, pad, dilation in zip(conv.image, conv.filter, conv.pad, conv.dilation, strict=True):
        dilated_size = dilation * (filter_size - 1) + 1
        if dilated_size > image_size + 2 * pad:
            return True
    return False

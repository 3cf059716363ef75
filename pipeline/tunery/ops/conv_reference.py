"""The reference for convolutions, in double precision.

A "tap" is one position within the filter, and an output pixel's "patch" is the part of the image that its taps meet.
With the patches side by side, each direction is a matrix product. All patches together can be thousands of times as
large as the image, so they are gathered for one block of output pixels at a time.

Images are held as "planes": one row for each channel, with the pixels of one image after those of another.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from tunery.ops.base import Array
from tunery.problems.conv import Conv

# The patches of a block have about this many values. Smaller blocks are slower, and larger ones no faster.
_BLOCK_ELEMENTS = 1 << 20


def _pixels_in_block(conv: Conv) -> int:
    """A block may be as large as the filter, since every block has to read or add to the whole of that."""
    patch_size = conv.c * prod(conv.filter)
    return max(_BLOCK_ELEMENTS // patch_size, conv.k // conv.groups)


def _batches(conv: Conv) -> Iterator[slice]:
    """The images that are worked on together: one, or as many small ones as fill a block."""
    pixels = max(prod(conv.image), prod(conv.out))
    step = max(1, _pixels_in_block(conv) // pixels)
    for start in range(0, conv.n, step):
        yield slice(start, start + step)


def _sources(conv: Conv, images: int, block: slice) -> Array:
    """For each tap and each output pixel of the block, where in a plane they meet. Padding is past the image."""
    padding_index = images * prod(conv.image)
    image_numbers, *coordinates = np.unravel_index(np.arange(block.start, block.stop), (images, *conv.out))
    table = image_numbers[None, :] * prod(conv.image)
    for axis, outputs in enumerate(coordinates):
        taps = np.arange(conv.filter[axis])[:, None]
        positions = outputs * conv.stride[axis] + (taps * conv.dilation[axis] - conv.pad[axis])
        is_inside = (positions >= 0) & (positions < conv.image[axis])
        offsets = np.where(is_inside, positions * prod(conv.image[axis + 1 :]), padding_index)
        # Combine this axis with those before it, as (tap so far, tap along this axis, pixel).
        table = (table[:, None, :] + offsets).reshape(-1, len(outputs))
    return table


def _blocks(conv: Conv, images: int) -> Iterator[tuple[slice, Array]]:
    """Runs of the output pixels of so many images, each with its `_sources`."""
    pixels = images * prod(conv.out)
    step = _pixels_in_block(conv)
    for start in range(0, pixels, step):
        block = slice(start, min(start + step, pixels))
        yield block, _sources(conv, images, block)


def _planes(images: Array) -> Array:
    """From (image, channel, ...) to (channel, pixel), with one more pixel for the padding, which is zero."""
    by_channel = images.swapaxes(0, 1)
    planes = np.empty((len(by_channel), by_channel[0].size + 1))
    _as_images(planes[:, :-1], images.shape)[...] = images
    planes[:, -1] = 0
    return planes


def _as_images(planes: Array, shape: tuple[int, ...]) -> Array:
    """A view of planes, without their pixel for the padding, as (image, channel, ...)."""
    images, channels, *sizes = shape
    return planes.reshape(channels, images, *sizes).swapaxes(0, 1)


def _by_group(conv: Conv, array: Array) -> Array:
    """As one matrix for each group. Its columns are the array's last axis."""
    return array.reshape(conv.groups, -1, array.shape[-1])


def _patches(conv: Conv, planes: Array, sources: Array) -> Array:
    """As (group, channel and tap, output pixel). Sources in the padding are clipped to the planes' last pixel."""
    return _by_group(conv, planes.take(sources, axis=1, mode="clip"))


def _filter_matrices(conv: Conv, w: Array) -> Array:
    """The filter as (group, output channel, input channel and tap)."""
    return _by_group(conv, w.reshape(conv.k, -1).astype(np.float64))


def forward(conv: Conv, x: Array, w: Array) -> Array:
    """y, of a cross-correlation."""
    matrices = _filter_matrices(conv, w)
    y = np.empty((conv.n, conv.k, *conv.out))
    for batch in _batches(conv):
        images = len(x[batch])
        planes = _planes(x[batch])
        # One image is written in place, since it is laid out as planes are.
        results = y[batch].reshape(conv.k, -1) if images == 1 else np.empty((conv.k, images * prod(conv.out)))
        for block, sources in _blocks(conv, images):
            np.matmul(matrices, _patches(conv, planes, sources), out=_by_group(conv, results)[..., block])
        if images > 1:
            y[batch] = _as_images(results, y[batch].shape)
    return y


def data_gradient(conv: Conv, dy: Array, w: Array) -> Array:
    """dx, of a cross-correlation. Gathering is faster than scattering, unless there is more to gather."""
    if max(conv.stride) == 1 and conv.k * prod(conv.image) <= conv.c * prod(conv.out):
        return _gathered_data_gradient(conv, dy, w)
    return _scattered_data_gradient(conv, dy, w)


def _gathered_data_gradient(conv: Conv, dy: Array, w: Array) -> Array:
    """At stride 1 it is a forward pass over dy, whose taps step backwards and whose padding is negative."""
    backwards = conv._replace(
        c=conv.k,
        k=conv.c,
        image=conv.out,
        out=conv.image,
        pad=tuple(-pad for pad in conv.pad),
        dilation=tuple(-dilation for dilation in conv.dilation),
    )
    by_group = w.reshape(conv.groups, conv.k // conv.groups, conv.c // conv.groups, -1)
    return forward(backwards, dy, by_group.swapaxes(1, 2))


def _scattered_data_gradient(conv: Conv, dy: Array, w: Array) -> Array:
    """Each output pixel adds its shares to the pixels of its patch."""
    matrices = _filter_matrices(conv, w).swapaxes(1, 2)
    dx = np.empty((conv.n, conv.c, *conv.image))
    for batch in _batches(conv):
        images = len(dy[batch])
        gradient = _by_group(conv, _planes(dy[batch]))
        pixels = images * prod(conv.image)
        sums = np.zeros((conv.c, pixels + 1))  # the last pixel collects what falls on the padding
        plane_starts = np.arange(conv.c)[:, None, None] * (pixels + 1)
        for block, sources in _blocks(conv, images):
            shares = matrices @ gradient[..., block]
            targets = plane_starts + np.minimum(sources, pixels)
            # Unlike `+=`, this adds every time that an index repeats. It is fast only on flat arrays.
            np.add.at(sums.ravel(), targets.ravel(), shares.ravel())
        dx[batch] = _as_images(sums[:, :-1], dx[batch].shape)
    return dx


def weight_gradient(conv: Conv, x: Array, dy: Array) -> Array:
    """dw, of a cross-correlation."""
    channels_in_group = conv.c // conv.groups
    dw = np.zeros((conv.groups, conv.k // conv.groups, channels_in_group * prod(conv.filter)))
    for batch in _batches(conv):
        planes = _planes(x[batch])
        gradient = _by_group(conv, _planes(dy[batch]))
        for block, sources in _blocks(conv, len(x[batch])):
            dw += gradient[..., block] @ _patches(conv, planes, sources).swapaxes(1, 2)
    return dw.reshape(conv.k, channels_in_group, *conv.filter)

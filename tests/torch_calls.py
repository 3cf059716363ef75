"""A workload's calls, in forms that can be compared with what PyTorch's profiler sees."""

from collections import Counter

import torch

from tunery.problems.conv import Conv
from tunery.problems.gemm.problems import gemm_of

PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_addmm_activation")


def calls(workload, *ops):
    """Of the problems whose operation begins with one of these words, or of all."""
    return {entry.problem: entry.calls for entry in workload if entry.problem.op.startswith(ops or "")}


def product_sizes(workload):
    """The calls by batch, the two outer sizes in rising order, and the inner size."""
    sizes = Counter()
    for entry in workload:
        if call := gemm_of(entry.problem):
            sizes[call.batch, *sorted((call.m, call.n)), call.k] += entry.calls
    return sizes


def filter_sizes(workload):
    """The calls of all directions, by the filter's number of elements."""
    sizes = Counter()
    for entry in workload:
        if conv := Conv.of(entry.problem):
            sizes[torch.Size(conv.dims[1]).numel()] += entry.calls
    return sizes


def _is_inside_a_kernel(event):
    """A CPU builds convolutions and fused attention of products."""
    parent = event.cpu_parent
    is_kernel = parent and (
        parent.name.startswith(("aten::convolution", "aten::_scaled_dot")) or parent.name in PRODUCTS
    )
    return bool(is_kernel or (parent and _is_inside_a_kernel(parent)))


def profiled_sizes(step):
    """What `filter_sizes` and `product_sizes` should give for a function."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        step()
    filters, products = Counter(), Counter()
    for event in profile.events():
        shapes = event.input_shapes
        if _is_inside_a_kernel(event):
            continue
        if event.name == "aten::convolution":
            filters[torch.Size(shapes[1]).numel()] += 1
        elif event.name == "aten::convolution_backward":
            filters[torch.Size(shapes[2]).numel()] += sum(event.concrete_inputs[-1][:2])
        elif event.name in PRODUCTS:
            left, right = shapes[:2] if event.name in ("aten::mm", "aten::bmm") else shapes[1:3]
            products[left[0] if len(left) == 3 else 1, *sorted((left[-2], right[-1])), left[-1]] += 1
    return filters, products

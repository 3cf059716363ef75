"""Running a convolution of PyTorch, and its backward pass, with winners."""

from collections.abc import Mapping
from typing import Any

import torch

from tunery.applying.routes import Arguments, Counts, Lookup, Redispatch, Route, Slot
from tunery.formats.pytorch.calls import Call, Untunable, layout_of
from tunery.formats.pytorch.convolutions import FORWARD, conv_problem, directions_of
from tunery.problems.conv import ROLES, Conv

_FORMATS = {"NHWC": torch.channels_last, "NDHWC": torch.channels_last_3d}
_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
# By PyTorch's names. The input and the output stand for their gradients too.
_PLACES = ("input", "weight", "output")
# By direction: the two places that are read, and the one that is written.
_READ = {"forward": ("input", "weight"), "data": ("output", "weight"), "weights": ("input", "output")}
_WRITTEN = {"forward": "output", "data": "input", "weights": "weight"}


def _is_for_cudnn(arguments: Arguments) -> bool:
    """PyTorch has kernels of its own for some, such as depthwise ones, and those have not been timed."""
    geometry = [arguments[name] for name in _GEOMETRY]
    backend = torch._C._select_conv_backend(arguments["input"], arguments["weight"], None, *geometry)
    return bool(backend.name.startswith("Cudnn")) or not arguments["input"].is_cuda


class _Pass:
    """One direction of a convolution."""

    def __init__(self, call: Call, direction: str, look_up: Lookup, counts: Counts) -> None:
        problem = conv_problem(call, direction)
        conv = Conv.of(problem)
        assert conv is not None
        places = _PLACES[::-1] if call.args["transposed"] else _PLACES
        is_1d = len(call.args["input"].shape) == 3
        self.shapes = {
            place: dims[:2] + dims[3:] if is_1d else dims for place, dims in zip(places, conv.dims, strict=True)
        }
        self.memory_format = _FORMATS.get(layout_of(call.args["input"], call.args["weight"]), torch.contiguous_format)
        self.slot = Slot(problem, look_up, counts)
        self._read = _READ[direction]
        self._written = _WRITTEN[direction]
        self._uids: dict[str, int] = {}
        if self.slot.winner:
            node = self.slot.winner.problem.nodes[0]
            self._uids = {place: node.uids[role] for place, role in zip(places, ROLES[node.op], strict=True)}

    def run(self, tensors: dict[str, Any]) -> Any:
        """None if PyTorch must. `tensors` are by place, and are replaced by their copies in the winner's layout."""
        if not self.slot.is_open():
            return None
        for place in self._read:
            tensors[place] = tensors[place].contiguous(memory_format=self.memory_format)
        like = tensors[self._read[0]]
        result = torch.empty(
            self.shapes[self._written], dtype=like.dtype, device=like.device, memory_format=self.memory_format
        )
        by_uid = {self._uids[place]: tensors[place] for place in self._read} | {self._uids[self._written]: result}
        return result if self.slot.launch(by_uid) else None


def _require_sound(arguments: Arguments, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """PyTorch has not looked at the call yet, and is to raise its own error for a wrong one."""
    image = arguments["input"]
    wanted = {"weight": shapes["weight"], "grad_output": shapes["output"], "bias": shapes["output"][1:2]}
    for name, shape in wanted.items():
        tensor = arguments.get(name)
        if tensor is not None and (tensor.shape, tensor.dtype, tensor.device) != (shape, image.dtype, image.device):
            raise Untunable(f"a convolution whose {name} does not fit")


class _Forward(Route):
    def __init__(self, forward: _Pass) -> None:
        self._pass = forward
        _, channels, *image = forward.shapes["output"]
        self._bias_shape = (channels, *(1 for _ in image))

    def run(self, arguments: Arguments, redispatch: Redispatch) -> Any:
        output = self._pass.run({"input": arguments["input"], "weight": arguments["weight"]})
        if output is not None and arguments["bias"] is not None:
            output.add_(arguments["bias"].reshape(self._bias_shape))
        return output


class _Backward(Route):
    """PyTorch computes whichever gradients no winner has."""

    def __init__(self, passes: Mapping[str, _Pass]) -> None:
        self._passes = [passes.get("data"), passes.get("weights"), None]

    def run(self, arguments: Arguments, redispatch: Redispatch) -> Any:
        tensors = {"input": arguments["input"], "weight": arguments["weight"], "output": arguments["grad_output"]}
        ours = [None if one is None else one.run(tensors) for one in self._passes]
        if all(gradient is None for gradient in ours):
            return None
        left = [
            is_needed and gradient is None for is_needed, gradient in zip(arguments["output_mask"], ours, strict=True)
        ]
        if not any(left):
            return tuple(ours)
        theirs = redispatch({**arguments, "grad_output": tensors["output"], "output_mask": left})
        return tuple(other if gradient is None else gradient for gradient, other in zip(ours, theirs, strict=True))


def conv_route(call: Call, arguments: Arguments, look_up: Lookup, counts: Counts) -> Route:
    """Raises InputError if the call is not one for winners."""
    passes = {direction: _Pass(call, direction, look_up, counts) for direction in directions_of(call)}
    for one in passes.values():
        _require_sound(arguments, one.shapes)
    if any(one.slot.winner for one in passes.values()) and not _is_for_cudnn(arguments):
        raise Untunable("a convolution that PyTorch does not give to cuDNN")
    return _Forward(passes["forward"]) if call.op == FORWARD else _Backward(passes)

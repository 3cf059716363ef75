"""Running a PyTorch model on tensors that have no values, and counting what it calls.

The tensors claim to be on the CPU, so that any build of PyTorch will do. Where a GPU would be handed other work, the
translation of the calls or `_AsOnAGpu` makes up for it.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tunery.errors import InputError
from tunery.formats.pytorch.calls import Call, Operand
from tunery.formats.pytorch.translation import TRANSLATIONS
from tunery.hooks.describing import described_call
from tunery.inputs.models.settings import ModelSettings, Tally
from tunery.inputs.models.torch_flops import estimated_flops, only_moves, tensors_in

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_NEEDS_VALUES = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)
# Of `dropout_p`, among the arguments of `multi_head_attention_forward`.
_DROPOUT_PLACE = 10


def _laid_out_as_by_cudnn(result: Any, image: Any, weight: Any) -> Any:
    """Not all of a CPU's kernels keep channels-last."""
    operands = [Operand("", tuple(tensor.shape), tensor.stride()) for tensor in (image, weight)]
    if any(operand.looks_channels_last for operand in operands):
        return result.contiguous(memory_format=_CHANNELS_LAST[result.dim()])
    return result


class _Counting(TorchDispatchMode):  # type: ignore[misc]
    """Sees each operator after autocast and autograd."""

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self._tally = tally
        self.is_on = True

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.namespace == "aten" and operator.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with self:  # under inference mode, `linear` and its like arrive whole
                return operator.decompose(*args, **kwargs)
        result = operator(*args, **kwargs)
        if operator is torch.ops.aten.convolution.default:
            result = _laid_out_as_by_cudnn(result, *args[:2])
        if self.is_on:
            self.count(operator, args, kwargs, result)
        return result

    def count(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        name = operator.overloadpacket.__name__
        count_flops = partial(estimated_flops, operator, args, kwargs, result)
        if name in TRANSLATIONS:
            self._tally.add(Call.of(described_call(operator, args, kwargs)), count_flops)
        elif not only_moves(operator) and any(tensor.is_floating_point() for tensor in tensors_in(result)):
            self._tally.untuned_flops[name.strip("_")] += count_flops()


class _AsOnAGpu(TorchFunctionMode):  # type: ignore[misc]
    """A CPU takes RMS norms apart, and attention if it has dropout or a learned mask. A GPU has one kernel for each."""

    def __init__(self, counting: _Counting) -> None:
        super().__init__()
        self._counting = counting

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "").removesuffix(".default")
        if name == "rms_norm":
            return self._rms_norm(*args, **kwargs)
        if name == "scaled_dot_product_attention":
            return self._attention(*args, **kwargs)
        if name == "multi_head_attention_forward":
            args = (*args[:_DROPOUT_PLACE], 0.0, *args[_DROPOUT_PLACE + 1 :])
        return function(*args, **kwargs)

    def _attention(
        self, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, *args: Any, **kwargs: Any
    ) -> Any:
        is_learned = attn_mask is not None and attn_mask.requires_grad
        mask = attn_mask.detach() if is_learned else attn_mask
        result = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, 0.0, *args, **kwargs)
        # The sum takes the backward pass to the layers that made the mask.
        return result + attn_mask.sum() if is_learned else result

    def _rms_norm(self, input: Any, normalized_shape: Sequence[int], weight: Any = None, eps: Any = None) -> Any:
        args = input, list(normalized_shape), weight, eps
        self._counting.is_on = False
        try:
            result = torch.rms_norm(*args)
        finally:
            self._counting.is_on = True
        self._counting.count(torch.ops.aten._fused_rms_norm.default, args, {}, result)
        return result


def stand_in(
    shape: Sequence[int], strides: Sequence[int], dtype: Any, settings: ModelSettings, *, requires_grad: bool
) -> Any:
    """A weight or an input as the settings make it. Call it within `without_values`."""
    if dtype.is_floating_point and dtype.itemsize > 1 and settings.dtype:
        dtype = getattr(torch, settings.dtype)
    if dtype.is_floating_point and settings.channels_last and len(shape) in _CHANNELS_LAST:
        tensor = torch.empty(shape, dtype=dtype, memory_format=_CHANNELS_LAST[len(shape)])
    else:
        tensor = torch.empty_strided(shape, strides, dtype=dtype)
    return tensor.requires_grad_(requires_grad and dtype.is_floating_point)


@contextmanager
def without_values(name: str) -> Iterator[None]:
    """New tensors take no memory. A failure of the model becomes an InputError that begins with its name."""
    logger = logging.getLogger(fake_tensor.__name__)
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)  # it would print each failure with a traceback
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(fake_tensor.FakeTensorMode(allow_non_fake_inputs=True))
        try:
            yield
        except _NEEDS_VALUES as error:
            cause = f"its work depends on its tensors' values, at {error.func}"
            raise InputError(f"{name}: {cause}. Run it under `tunery capture` instead") from error
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{name}: it fails on these inputs: {type(error).__name__}: {str(error)[:400]}") from error


def _backward(result: Any, leaves: Sequence[Any]) -> None:
    """From the loss if the model gives one, and else from all its outputs."""
    loss = result.get("loss") if isinstance(result, Mapping) else None
    outputs = [tensor for tensor in tensors_in(result if loss is None else loss) if tensor.requires_grad]
    if not outputs:
        raise RuntimeError("no output depends on a weight that needs a gradient, so there is nothing to train")
    gradients = [torch.empty_like(output) for output in outputs]
    torch.autograd.grad(outputs, [leaf for leaf in leaves if leaf.requires_grad], gradients, allow_unused=True)


def count_step(forward: Callable[[], Any], leaves: Sequence[Any], settings: ModelSettings, tally: Tally) -> None:
    """One forward pass and, in training, one backward pass to the `leaves`. Call it within `without_values`."""
    autocast_type = getattr(torch, settings.autocast) if settings.autocast else None
    with torch.set_grad_enabled(settings.training), _Counting(tally) as counting:
        with _AsOnAGpu(counting), torch.autocast("cpu", autocast_type, enabled=autocast_type is not None):
            result = forward()
        if settings.training:
            _backward(result, leaves)


@contextmanager
def _in_mode(module: Any, training: bool) -> Iterator[None]:
    """A module that is training already may have layers that are meant to stay frozen."""
    modes = {part: part.training for part in module.modules()}
    if not (training and module.training):
        module.train(training)
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def count_module(module: Any, example: Any, settings: ModelSettings, tally: Tally) -> None:
    """`example` is a tensor, a tuple of arguments or a dict of keywords. Call it within `without_values`."""

    @cache  # layers take other paths if they get one tensor twice
    def stand_in_for(tensor: Any) -> Any:
        return stand_in(tensor.shape, tensor.stride(), tensor.dtype, settings, requires_grad=tensor.requires_grad)

    state = {name: stand_in_for(tensor) for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    if isinstance(example, Mapping):
        arguments = (), dict(example)
    else:
        arguments = tuple(example) if isinstance(example, tuple | list) else (example,), {}
    args, kwargs = _pytree.tree_map_only(torch.Tensor, stand_in_for, arguments)
    forward = partial(torch.func.functional_call, module, state, args, kwargs)
    with _in_mode(module, settings.training):
        count_step(forward, tensors_in((state, args, kwargs)), settings, tally)

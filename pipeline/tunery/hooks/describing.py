"""Describing a call of an ATen operator as plain data."""

from typing import Any


def allows_tf32(library: str) -> bool:
    """Whether the application lets `cublas` or `cudnn` compute FP32 in TF32."""
    import torch

    if not hasattr(torch.backends, "fp32_precision"):  # before PyTorch 2.9
        return bool((torch.backends.cuda.matmul if library == "cublas" else torch.backends.cudnn).allow_tf32)
    settings = torch.backends.cuda.matmul if library == "cublas" else torch.backends.cudnn.conv
    return bool(settings.fp32_precision == "tf32")


def signature(values: Any) -> Any:
    """A key that is equal for arguments of equal description, and quicker to make."""
    key = []
    for value in values:
        if hasattr(value, "stride"):
            key.append((value.dtype, value.shape, value.stride(), value.get_device()))
        else:
            key.append(signature(value) if type(value) is list else value)
    return tuple(key)


def _described(value: Any) -> Any:
    if hasattr(value, "stride"):
        return {"dtype": _described(value.dtype), "shape": list(value.shape), "strides": list(value.stride())}
    if isinstance(value, (list, tuple)):
        return [_described(item) for item in value]
    if value is None or isinstance(value, (bool, int, float)):
        return value
    return str(value).removeprefix("torch.")


def described_call(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """What `Call.of` reads. `operator` is one overload, such as `torch.ops.aten.mm.out`."""
    import torch

    parameters = operator._schema.arguments
    values = {parameter.name: parameter.default_value for parameter in parameters}
    values.update(zip(values, args))  # noqa: B905 (for Python 3.9)
    values.update(kwargs)
    return {
        "op": operator.overloadpacket.__name__,
        "args": {name: _described(value) for name, value in values.items()},
        "training": torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in args),
        "tf32": allows_tf32("cublas"),
    }

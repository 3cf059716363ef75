"""Running a matrix product of PyTorch with a winner."""

from typing import Any

import torch

from tunery.applying.routes import Arguments, Counts, Lookup, Redispatch, Route, Slot
from tunery.formats.pytorch.calls import Call, Untunable
from tunery.formats.pytorch.products import FACTORS, SCALED, product_problem, storage_in_place
from tunery.problems.gemm.problems import stated_gemm


def _fits(term: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    sizes = zip(term[::-1], shape[::-1], strict=False)
    return len(term) <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)


class _Product(Route):
    def __init__(self, call: Call, arguments: Arguments, look_up: Lookup, counts: Counts) -> None:
        left_name, right_name = FACTORS[call.op]
        left, right = arguments[left_name], arguments[right_name]
        self._shape = (*left.shape[:-1], right.shape[-1])
        self._dtype = arguments.get("out_dtype") or left.dtype
        self._device = left.device
        # For each operand of BLAS, the argument that holds it.
        term_name = "bias" if call.op == SCALED else "self"
        self._names = {"a": right_name, "b": left_name, "scale_a": "scale_b", "scale_b": "scale_a"}
        self._names |= {"bias": term_name, "c": term_name}
        self._in_place = {name for name in (left_name, right_name) if storage_in_place(call.args[name], "N")}
        self._require_sound(call, arguments)

        self._slot = Slot(product_problem(call), look_up, counts)
        self._uids: dict[str, int] = {}
        if self._slot.winner and (recognised := stated_gemm(self._slot.winner.problem)):
            self._uids = {operand: tensor.uid for operand, tensor in recognised.inputs.items()}
            self._output_uid = recognised.tensors["d"].uid

    def _require_sound(self, call: Call, arguments: Arguments) -> None:
        """PyTorch has not looked at the call yet, and is to raise its own error for a wrong one."""
        left, right = arguments[self._names["b"]], arguments[self._names["a"]]
        tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
        term = None if self._names["c"] in FACTORS[call.op] else arguments.get(self._names["c"])
        out = arguments.get("out")
        conditions = [
            left.dim() == right.dim() == (3 if "bmm" in call.op else 2),
            (*left.shape[:-2], left.shape[-1]) == right.shape[:-1],
            all(tensor.device == self._device for tensor in tensors),
            call.op == SCALED or all(tensor.dtype == self._dtype for tensor in tensors),
            term is None or (term.shape == self._shape[-1:] if call.op == SCALED else _fits(term.shape, self._shape)),
            out is None or (out.shape == self._shape and out.dtype == self._dtype and out.is_contiguous()),
        ]
        if not all(conditions):
            raise Untunable("a product whose operands do not fit")

    def _operand(self, operand: str, arguments: Arguments) -> Any:
        name = self._names[operand]
        if name in self._in_place:
            return arguments[name]
        return (arguments[name].expand(self._shape) if operand == "c" else arguments[name]).contiguous()

    def run(self, arguments: Arguments, redispatch: Redispatch) -> Any:
        if not self._slot.is_open():
            return None
        tensors = {uid: self._operand(operand, arguments) for operand, uid in self._uids.items()}
        output = arguments.get("out")
        if output is None:
            output = torch.empty(self._shape, dtype=self._dtype, device=self._device)
        tensors[self._output_uid] = output
        return output if self._slot.launch(tensors) else None


def product_route(call: Call, arguments: Arguments, look_up: Lookup, counts: Counts) -> Route:
    """Raises InputError if the call is not one for a winner."""
    return _Product(call, arguments, look_up, counts)

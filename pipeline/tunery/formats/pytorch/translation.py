"""From a call of any ATen operator to its problems."""

from collections.abc import Callable, Mapping

from tunery.errors import InputError
from tunery.formats.pytorch import attention, convolutions, norms, products
from tunery.formats.pytorch.calls import Call, Operand, Untunable
from tunery.problems.problem import Problem

TRANSLATIONS: Mapping[str, Callable[[Call], list[Problem]]] = {
    **convolutions.TRANSLATIONS,
    **products.TRANSLATIONS,
    **attention.TRANSLATIONS,
    **norms.TRANSLATIONS,
}


def problems_of(call: Call) -> list[Problem]:
    """There are none if a tensor is empty. Raises Untunable."""
    if call.op not in TRANSLATIONS:
        raise Untunable(call.op)
    tensors = [value for value in call.args.values() if isinstance(value, Operand)]
    # An empty vector stands for a tensor that is not needed.
    if any(tensor.size == 0 and len(tensor.shape) > 1 for tensor in tensors):
        return []
    try:
        return TRANSLATIONS[call.op](call)
    except Untunable:
        raise
    except InputError as error:
        raise Untunable(f"{call.op} ({error})") from None

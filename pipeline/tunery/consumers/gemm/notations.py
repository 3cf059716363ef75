"""The texts in which the GEMM libraries state a call."""

from collections.abc import Callable

from tunery.consumers import Notation
from tunery.errors import InputError
from tunery.formats.gemm.amd_lines import bench_command
from tunery.formats.gemm.cells import cells_of
from tunery.formats.gemm.fields import NotTuned, has_named_types
from tunery.formats.gemm.logs import call_texts, logged_call
from tunery.formats.gemm.override import override_key
from tunery.formats.gemm.tunableop_files import is_tunableop_file
from tunery.formats.gemm.tunableop_keys import Key, keyed_call, tunableop_key
from tunery.problems.gemm.call import Gemm
from tunery.problems.gemm.problems import gemm_of, problem_of
from tunery.problems.problem import Problem


def _writing(text_of: Callable[[Gemm], object]) -> Callable[[Problem], str | None]:
    def write(problem: Problem) -> str | None:
        call = gemm_of(problem)
        text = text_of(call) if call else None
        return None if text is None else str(text)

    return write


def _reading(call_of: Callable[[str], Gemm]) -> Callable[[str], Problem]:
    def read(text: str) -> Problem:
        try:
            return problem_of(call_of(text))
        except NotTuned as kind:
            raise InputError(f"Tunery does not tune {kind}") from None

    return read


def _first_logged(text: str) -> Gemm:
    return logged_call(next(iter(call_texts(text)), text)).call


def _is_row(text: str) -> bool:
    return is_tunableop_file(text.encode(errors="replace"))


def _keyed(text: str) -> Gemm:
    op, params, *_ = *cells_of(text), "", ""
    return keyed_call(Key(op, params))


BENCH = Notation(
    "hipblaslt-bench",
    write=_writing(lambda call: bench_command(call) if has_named_types(call) else None),
    read=_reading(_first_logged),
    recognises=lambda text: bool(call_texts(text)) and not _is_row(text),
)
OVERRIDE_KEY = Notation("hipblaslt-key", _writing(override_key), is_key=True, is_shared=True)
TUNABLEOP_KEY = Notation(
    "tunableop",
    write=_writing(tunableop_key),
    read=_reading(_keyed),
    recognises=_is_row,
    is_key=True,
    is_shared=True,
)

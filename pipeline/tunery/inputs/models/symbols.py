"""The symbolic dimensions of a model's inputs, and their values at each point of a sweep."""

from collections.abc import Mapping

from tunery.errors import InputError
from tunery.inputs.models.settings import CHOICES, ModelSettings
from tunery.inputs.variants import BATCH, Point, Request


class Symbols:
    """A dimension answers to its name in the file, and to each place where it stands, such as `images.2`.

    The first axis of the first input also answers to `batch`, unless another dimension has that name.
    """

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._names: dict[str, list[str]] = {}
        """By symbol. The first of its names is the one for messages."""
        self._batch: str | None = None

    def add(self, symbol: str, input_name: str, axis: int, *, is_first_input: bool, is_named: bool) -> None:
        """`is_named` says that the model's author has chosen the symbol."""
        place = f"{input_name}.{axis}"
        self._names.setdefault(symbol, [symbol] if is_named else [place, symbol]).append(place)
        if is_first_input and axis == 0:
            self._batch = symbol
            if not is_named:
                self._names[symbol].insert(0, BATCH)

    def points(self, request: Request) -> list[tuple[ModelSettings, dict[str, int]]]:
        """Each with a size for every symbol. Raises InputError, which names those that have none."""
        symbol_of = {name: symbol for symbol, names in self._names.items() for name in names}
        if self._batch is not None:
            symbol_of.setdefault(BATCH, self._batch)
        if BATCH in self._names:
            symbol_of[BATCH] = BATCH
        points = request.points(symbol_of, CHOICES)
        return [(ModelSettings.of(point), self._sizes(point, symbol_of)) for point in points]

    def name_of(self, symbol: str) -> str:
        return self._names[symbol][0]

    def _sizes(self, point: Point, symbol_of: Mapping[str, str]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name in point.keys() & symbol_of.keys():
            symbol = symbol_of[name]
            if sizes.setdefault(symbol, point[name]) != point[name]:
                same = sorted(other for other in point if symbol_of.get(other) == symbol)
                raise InputError(f"{self._file_name}: {' and '.join(same)} are one dimension; give only one of them")
        if missing := [self.name_of(symbol) for symbol in self._names if symbol not in sizes]:
            flags = " ".join(f"--dim {name}=VALUES" for name in missing)
            raise InputError(
                f"{self._file_name}: no value for the symbolic dimension {', '.join(missing)}; add {flags}"
            )
        return sizes

"""Data sets, Tunery's and the user's, at any batch size, image size, sequence length, data type and layout."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources

from tunery.errors import InputError
from tunery.inputs.dataset_files import CHOICES, TOP_KEYS, Dataset, parse_dataset
from tunery.inputs.dataset_layers import QUANTISED, Layer, Variant, layer_problems
from tunery.inputs.variants import BATCH, Dims, Point, Request, VariedReader
from tunery.problems.arguments import one_of
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

# Layers times points. More would take minutes and gigabytes to list.
MAX_LAYERS = 200_000

_PACKAGE = "tunery.datasets"
_IMAGE = "image"
_TOKENS = "tokens"
_MAX_FILE_BYTES = 4 << 20
_KEY_LINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t\[]*(?:%b)[ \t]*(?:= *[\[{]|\])" % "|".join(TOP_KEYS).encode(),
    re.IGNORECASE | re.MULTILINE,
)

Calls = list[tuple[Problem, int]]


def dataset_names() -> list[str]:
    names = (file.name for file in resources.files(_PACKAGE).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


@cache
def _shipped(name: str) -> Dataset:
    text = resources.files(_PACKAGE).joinpath(f"{name}.toml").read_text(encoding="utf-8")
    return parse_dataset(name, text, dataset_names())


def _with_parts(dataset: Dataset) -> Iterator[Dataset]:
    yield dataset
    for part in dataset.parts:
        yield from _with_parts(_shipped(part))


def _written_sizes(dataset: Dataset) -> dict[str, int]:
    """The image size and the sequence length for which the layers are written, as far as they have either."""
    layers = [layer.keys for layer in dataset.layers]
    sizes = {}
    if sides := [side for layer in layers for side in layer.get(_IMAGE, ())]:
        sizes[_IMAGE] = dataset.defaults.get(_IMAGE, max(sides))
    if lengths := [layer[_TOKENS] for layer in layers if _TOKENS in layer]:
        sizes[_TOKENS] = max(lengths)
    return sizes


def _resized(layer: Layer, written: Mapping[str, int], point: Point) -> Layer:
    """Images round up, as padded layers with a stride do. Only the longest sequences change their length."""
    resized = dict(layer)
    if _IMAGE in layer and _IMAGE in point:
        resized[_IMAGE] = [math.ceil(side * point[_IMAGE] / written[_IMAGE]) for side in layer[_IMAGE]]
    for key in (_TOKENS, "keys"):
        if key in layer and _TOKENS in point and layer[key] >= written[_TOKENS]:
            resized[key] = layer[key] - written[_TOKENS] + point[_TOKENS]
    return resized


def _variant_calls(dataset: Dataset, point: Point) -> Iterator[tuple[Problem, int]]:
    options = {**dataset.defaults, **point}
    variant = Variant(**{name: value for name, value in options.items() if name not in (_IMAGE, _TOKENS)})
    written = _written_sizes(dataset)
    for section, keys, where in dataset.layers:
        try:
            if variant.dtype in QUANTISED and section != "linears":
                raise InputError(f"only a data set of linear layers alone, such as qwen3-8b, can have {variant.dtype}")
            problems = layer_problems(section, _resized(keys, written, point), variant)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        yield from ((problem, keys.get("calls", 1)) for problem in problems)


def _calls(name: str, dataset: Dataset, request: Request) -> Calls:
    datasets = list(_with_parts(dataset))
    sizes = dict.fromkeys([BATCH, *(size for one in datasets for size in _written_sizes(one))])
    points = request.points(sizes, CHOICES)
    layer_count = len(points) * sum(len(one.layers) for one in datasets)
    if layer_count > MAX_LAYERS:
        raise InputError(f"{name}: the sweep has {layer_count:,} layers, and the limit is {MAX_LAYERS:,}")
    return [calls for point in points for one in datasets for calls in _variant_calls(one, point)]


def read_shipped(spec: str, dims: Dims) -> tuple[str, Calls]:
    """The workload's name, and each problem with its number of calls. A spec is such as `resnet50:batch=1+8`."""
    name, _, options_text = spec.lower().partition(":")
    one_of(name, dataset_names(), "a data set's name")
    request = Request(spec, options_text, dims)
    calls = _calls(spec, _shipped(name), request)
    return request.labelled(name), calls


def read_dataset(spec: str, batch: int | None = None) -> tuple[str, Calls]:
    """As `read_shipped`. A batch size in the spec overrides `batch`."""
    return read_shipped(spec, Dims(batch=batch))


class DatasetReader(VariedReader):
    """Reads a user's data set."""

    title = "a data set in TOML"

    def recognises(self, file: Source, head: bytes) -> bool:
        return file.plain_name.lower().endswith(".toml") or _KEY_LINE.search(head) is not None

    def variants(self, file: Source, request: Request, diagnostics: Diagnostics) -> Calls:
        text = file.read(_MAX_FILE_BYTES).decode("utf-8-sig", errors="replace")
        dataset = parse_dataset(file.name, "\n".join(text.splitlines()), dataset_names())
        return _calls(file.name, dataset, request)

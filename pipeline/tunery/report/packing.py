"""Tables as compressed columns, which a browser opens without making an object of each row. `data.js` unpacks them."""

import base64
import json
import zlib
from typing import NotRequired, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

# Higher levels take several times as long, for a page that is a few percent smaller.
_COMPRESSION_LEVEL = 1
# For each type of number, JavaScript's typed array and NumPy's little-endian type.
_NUMBER_TYPES = {
    pa.int32(): ("Int32Array", "<i4"),
    pa.float32(): ("Float32Array", "<f4"),
    pa.float64(): ("Float64Array", "<f8"),
}


class PackedColumn(TypedDict):
    """One column as the page holds it. `values` and `labels` are deflated, and then encoded in Base64."""

    array: str
    """The name of the JavaScript typed array that reads `values`."""
    values: str
    labels: NotRequired[str]
    """For a column of text, a JSON list of its distinct texts. `values` are then indices into it."""


def _deflated(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, _COMPRESSION_LEVEL)).decode()


def packed_json(value: object) -> str:
    """Deflated, and then encoded in Base64."""
    return _deflated(json.dumps(value).encode())


def _packed_numbers(column: pa.ChunkedArray) -> PackedColumn:
    array_name, numpy_type = _NUMBER_TYPES[column.type]
    data = column.to_numpy().astype(numpy_type).tobytes()
    return PackedColumn(array=array_name, values=_deflated(data))


def _packed_texts(column: pa.ChunkedArray) -> PackedColumn:
    texts = column.fill_null("")
    # The labels are sorted, so that the page can sort rows by their indices.
    labels = pc.unique(texts).sort()
    indices = _packed_numbers(pc.index_in(texts, labels))
    return PackedColumn(array=indices["array"], values=indices["values"], labels=packed_json(labels.to_pylist()))


def _packed_column(column: pa.ChunkedArray) -> PackedColumn:
    if column.type in _NUMBER_TYPES:
        return _packed_numbers(column)
    return _packed_texts(column)


def packed(table: pa.Table) -> dict[str, PackedColumn]:
    """Each column of a table, by its name. A null float becomes NaN, and a null text an empty one."""
    return {name: _packed_column(table[name]) for name in table.column_names}

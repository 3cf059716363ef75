"""Tables as compressed columns, which a browser opens without making an object of each row."""

import base64
import json
import zlib

import pyarrow as pa
import pyarrow.compute as pc

# Higher levels take several times as long, for a page that is a few percent smaller.
_LEVEL = 1
_ARRAYS = {
    pa.int32(): ("Int32Array", "<i4"),
    pa.float32(): ("Float32Array", "<f4"),
    pa.float64(): ("Float64Array", "<f8"),
}


def _deflated(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, _LEVEL)).decode()


def _packed_column(column: pa.ChunkedArray) -> dict[str, str]:
    if column.type in _ARRAYS:
        array, dtype = _ARRAYS[column.type]
        return {"array": array, "values": _deflated(column.to_numpy().astype(dtype).tobytes())}
    texts = column.fill_null("")
    labels = pc.unique(texts).sort()
    return _packed_column(pc.index_in(texts, labels)) | {"labels": _deflated(json.dumps(labels.to_pylist()).encode())}


def packed(table: pa.Table) -> dict[str, dict[str, str]]:
    """A null number becomes NaN. Text becomes indices into its sorted labels, and so sorts as numbers do."""
    return {name: _packed_column(table[name]) for name in table.column_names}

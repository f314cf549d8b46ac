"""Conversion between a model specification and JSON with numeric arrays.

A JSON object has one key, a tag that names its type. Decoding constructs only the types in this
module and in `stanirt.io.schema`, so a file cannot run code.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stanirt.data.tree import Tree, create_tree
from stanirt.formula.variables import Factor
from stanirt.io.schema import RECORD_TAGS, RECORDS


def encode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return the JSON for `value`. Its numeric arrays are added to `arrays`, and referenced."""

    def encode_parts(tag: str, *parts: Any) -> dict[str, Any]:
        return {tag: [encode_value(part, arrays) for part in parts]}

    match value:
        case np.generic():
            return value.item()
        case np.ndarray() if value.dtype == object:
            return {"text": value.tolist()}
        case np.ndarray():
            name = f"array{len(arrays)}"
            arrays[name] = value.ravel()
            return {"array": [name, value.dtype.name, list(value.shape)]}
        case tuple():
            # Label tuples can be long, so their elements skip the recursive call.
            return [
                part if type(part) in (int, str) else encode_value(part, arrays) for part in value
            ]
        case dict():
            return encode_parts("dict", *value.items())
        case sparse.csr_array():
            return encode_parts("sparse", value.data, value.indices, value.indptr, value.shape)
        case Tree():
            parts = (value.mapping, value.paths, value.nodes, value.skips, value.categories)
            return encode_parts("Tree", *parts)
        case pd.DataFrame():
            columns = {name: _convert_column(value[name]) for name in value}
            return encode_parts("table", columns, len(value))
        case None | int() | float() | str():
            return value
    tag = RECORD_TAGS[type(value)]
    fields = {
        name: encode_value(field.to_stored(getattr(value, field.attribute)), arrays)
        for name, field in RECORDS[tag].fields.items()
    }
    return {tag: fields}


def _convert_column(column: pd.Series) -> Factor | np.ndarray:
    if column.dtype.kind in "iuf":
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype))
    return Factor.from_series(column, "A column")


def decode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return the object that `encode_value` converted to `value` and `arrays`."""
    if isinstance(value, list):
        return tuple(
            decode_value(part, arrays) if isinstance(part, list | dict) else part for part in value
        )
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "text":
            return np.array(content, dtype=object)
        case "array":
            name, dtype, shape = content
            if np.dtype(dtype).kind not in "biuf":
                raise ValueError(f"unsupported array dtype {dtype}")
            return arrays[name].astype(dtype, copy=False).reshape(shape)
        case "dict":
            return dict(decode_value(content, arrays))
        case "sparse":
            data, indices, index_pointers, shape = decode_value(content, arrays)
            matrix = sparse.csr_array((data, indices, index_pointers), shape)
            matrix.check_format()
            return matrix
        case "Tree":
            return create_tree(*decode_value(content, arrays))
        case "table":
            return _build_table(*decode_value(content, arrays))
    record = RECORDS[tag]
    attributes = {}
    for name, stored in content.items():
        field = record.fields[name]
        attributes[field.attribute] = field.from_stored(decode_value(stored, arrays))
    return record.python_type(**attributes)


def _build_table(columns: dict[str, Factor | np.ndarray], row_count: int) -> pd.DataFrame:
    values = {
        name: column.to_pandas() if isinstance(column, Factor) else column
        for name, column in columns.items()
    }
    return pd.DataFrame(values, index=range(row_count))

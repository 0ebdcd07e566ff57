"""All that the indexes and joined tables say of a view's rows, as an Arrow table."""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader.errors import UltarError
from ultar_dataloader.util.extras import imported
from ultar_dataloader.views import metadata, sizes
from ultar_dataloader.views.view import View

_FIELDS_MAX = 1000
"""Shards whose names are split in the wrong place have a field for each member."""


def table(view: View) -> Any:
    pa = imported("pyarrow", extra="tables")
    base, joined = view.base, metadata.table_columns(view)
    rows = np.arange(view.row_count) if view.base_rows is None else np.asarray(view.base_rows)
    shard_indexes = np.asarray(base.row_starts, np.int64).searchsorted(rows, "right") - 1
    paths = _array(np.array(list(map(base.label, range(len(base.shards.paths)))), object))
    columns = {
        "__key__": _array(metadata.keys(view)),
        "__url__": paths.dictionary_encode().take(shard_indexes),
    }
    fields = [field for field in sizes.fields_of(view) if field not in joined]
    if len(fields) > _FIELDS_MAX:
        raise UltarError(
            f"the rows have {len(fields):,} fields, over the limit of {_FIELDS_MAX:,} for a table; "
            "choose some with fields=, or another key_rule="
        )
    for field in fields:
        found = sizes.sizes_of(view, field)
        columns[f"{field}_bytes"] = pa.array(found, mask=found < 0)
    for field in joined:
        columns[_free(field, columns)] = _array(metadata.cells(view, field))
    for query in dict.fromkeys(query for part in view.parts for query in metadata.queries(part)):
        columns[_free(query.removeprefix("."), columns)] = _array(metadata.column(view, query))
    return pa.table(columns)


def _free(name: str, taken: dict[str, Any]) -> str:
    return name if name and name not in taken else _free(f".{name}", taken)


def _array(values: NDArray[Any]) -> Any:
    """Values that no one type holds become JSON, and names that are not UTF-8 bytes."""
    import pyarrow as pa

    try:
        return pa.array(values, from_pandas=True) if len(values) else pa.array([], pa.string())
    except (UnicodeError, pa.ArrowException, OverflowError):
        if all(isinstance(x, str | bytes | None) for x in values):
            return pa.array([x and os.fsencode(x) for x in values], pa.binary())
        return pa.array([None if x is None else json.dumps(x) for x in values])

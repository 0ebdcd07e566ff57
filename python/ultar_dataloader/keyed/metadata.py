"""A `--meta-rule` column as an array."""

import itertools
import json
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader._table import Part, Table
from ultar_dataloader.errors import MissingMetadataError, UltarWarning
from ultar_dataloader.keyed.columns import Distinct

_NONE = type(None)
_EXACT_MAX = 2**53
"""A float holds every integer up to this."""


def column(table: Table, query: str) -> NDArray[Any]:
    """Return the values of the first part whose indexes have the query."""
    if not isinstance(query, str) or not query.strip():
        raise TypeError(f"a query is text, such as '.label', not {query!r}")
    query = query.strip() if query.strip()[0] in ".[" else f".{query.strip()}"
    problems = []
    for part in table.parts:
        if part.layer.origin:
            try:
                values = _column_of(part, query)
            except ValueError as error:
                problems.append(error)
                continue
            _warn_if_overlaid(table, part, query)
            return values
    rule = repr(f".json:{query}")
    raise MissingMetadataError(
        f"{problems[0]}; index the shards again with it in their meta rules: --meta-rule {rule}"
    )


def _warn_if_overlaid(table: Table, part: Part, query: str) -> None:
    """Overlays and tables have no metadata, so a field of theirs hides where a value came from."""
    before = itertools.takewhile(lambda other: other is not part, table.parts)
    fields = {
        field
        for other in before
        if not other.layer.origin and part.layer.row_count
        for field in Distinct(other).fields()
    }
    summary = part.layer.lister().summary(0) if fields else None
    for rule in summary["meta_rules"] if summary else ():
        field, _, queries = rule.partition(":")
        if field.lstrip(".").lower() in fields and query in map(str.strip, queries.split(";")):
            message = (
                f"{query!r} is as the shards have it, though {field!r} is replaced in some rows; "
                "read those samples, or index a copy made with `ultar-dataloader pack --version`"
            )
            warnings.warn(message, UltarWarning, stacklevel=4)


def _column_of(part: Part, query: str) -> NDArray[Any]:
    rows = Distinct(part)
    values = _Values()
    for listing in rows.listings(query=query):
        values.extend(json.loads(b"[%b]" % listing.values))
    if rows.has_gaps:
        values.extend([None])
    return rows.spread(values.finish())


class _Values:
    """Gathers chunks of values in the least space, and then finds the one type that holds all."""

    def __init__(self) -> None:
        self._chunks: list[NDArray[Any]] = []
        self._types: set[type] = set()
        self._integer_max = 0

    def extend(self, values: list[Any]) -> None:
        types = set(map(type, values))
        self._types |= types
        if int in types:
            integers = values if len(types) == 1 else [x for x in values if type(x) is int]
            self._integer_max = max(self._integer_max, max(integers), -1 - min(integers))
        self._chunks.append(np.fromiter(values, self._type_for(types), len(values)))

    def finish(self) -> NDArray[Any]:
        kind = self._type_for(self._types)
        is_exact = self._integer_max < _EXACT_MAX
        if self._types <= {int, float, _NONE} and self._types != {_NONE} and is_exact:
            kind = np.float64 if kind is object else kind
        return np.concatenate([np.empty(0, kind), *(x.astype(kind) for x in self._chunks)])

    def _type_for(self, types: set[type]) -> Any:
        """The type that holds such values without any loss."""
        if types == {int} and self._integer_max < 2**63:
            return np.int64
        return np.bool_ if types == {bool} else np.float64 if types == {float} else object

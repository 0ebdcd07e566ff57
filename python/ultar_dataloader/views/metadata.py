"""A `--meta-rule` column as an array."""

import itertools
import json
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader._core import InvalidError, fields_by_query
from ultar_dataloader.errors import MissingMetadataError, UltarWarning
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Part, View

_NONE = type(None)
_EXACT_MAX = 2**53
"""A float holds every integer up to this."""


def column(view: View, query: str) -> NDArray[Any]:
    """Return the values of the first part whose indexes have the query."""
    if not isinstance(query, str) or not query.strip():
        raise TypeError(f"a query is text, such as '.label', not {query!r}")
    query = query.strip() if query.strip()[0] in ".[" else f".{query.strip()}"
    problems = []
    for part in view.parts:
        if part.shard_set.inputs:
            try:
                values = _column_of(part, query)
            except InvalidError as refusal:
                problems.append(refusal.problem)
                continue
            _warn_if_overlaid(view, part, query)
            return values
    rule = repr(f".json:{query}")
    remedy = f"index the shards again with it in their meta rules: --meta-rule {rule}"
    problem = problems[0]
    error = MissingMetadataError(f"{problem.message}; {remedy}")
    raise error._with(path=problem.path, cause=problem.cause, remedy=remedy)


def _warn_if_overlaid(view: View, part: Part, query: str) -> None:
    """Overlays and tables have no metadata, so a field of theirs hides where a value came from."""
    before = itertools.takewhile(lambda other: other is not part, view.parts)
    fields = {
        field
        for other in before
        if not other.shard_set.inputs and part.shard_set.row_count
        for field in Distinct(other).fields()
    }
    summary = part.shard_set.lister().summary(0) if fields else None
    field = fields_by_query(summary["meta_rules"] if summary else ()).get(query)
    if field and field.lower() in fields:
        message = (
            f"{query!r} is as the shards have it, though {'.' + field!r} is replaced in some rows; "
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

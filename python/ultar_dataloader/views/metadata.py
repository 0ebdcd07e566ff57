"""A view's keys, or the values of a meta rule, a table's column or a derived field."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ultar_dataloader._core import InvalidError, fields_by_query, select_json
from ultar_dataloader.errors import MissingMetadataError
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.sizes import first_sizes
from ultar_dataloader.views.view import Part, View

_NONE = type(None)
_EXACT_MAX = 2**53
"""A float holds every integer up to this."""

_CHUNK_ROWS = 2**14

_INTEGER = re.compile(rb"[-+]?\d{1,40}")
# A zero in front marks a name, such as a postal code.
_NUMBER = re.compile(rb"(?i)[-+]?(?!0\d)((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_WORDS = {b"": None, b"na": None, b"n/a": None, b"null": None, b"true": True, b"false": False}


def column(view: View, name: str) -> NDArray[Any]:
    """A query that the indexes have comes before a table's column of that name."""
    if not isinstance(name, str) or not name.strip():
        raise TypeError(f"a query is text, such as '.label', not {name!r}")
    if (name := name.strip()) == "__key__":
        return keys(view)
    query = name if name[0] in ".[" else f".{name}"
    problems = []
    for part in view.parts:
        if part.shard_set.attachment:
            continue
        # Where no row has the part, no index would be read, and none could refuse the query.
        if part.shard_set.inputs and (part.shard_set is view.base or _has_rows(part)):
            try:
                return _indexed(view, part, query)
            except InvalidError as refusal:
                problems.append(refusal.problem)
    # A subset has the columns of the whole, even if none of its own rows has a value.
    own = (x for x, _ in view.parts if not x.attachment)
    sides = (x for x in own if x.is_derived or x.table_digest is not None)
    columns = sorted({field for x in sides for field in Distinct(Part(x)).fields()})
    if (field := name.lower().removeprefix(".")) in columns:
        return cells(view, field)
    if not problems:
        cause, remedy = f"it has no column {field!r}", f"the columns are {listed(columns, most=40)}"
        raise MissingMetadataError._about(view.base.label(0) if columns else "", cause, remedy)
    rule = repr(f".json:{query}")
    remedy = f"index the shards again with it in their meta rules: --meta-rule {rule}"
    remedy += f"; tables and derived fields have {listed(columns, most=40)}" if columns else ""
    problem = problems[0]
    error = MissingMetadataError(f"{problem.message}; {remedy}")
    raise error._with(path=problem.path, cause=problem.cause, remedy=remedy)


def _has_rows(part: Part) -> bool:
    return part.rows is None or any((chunk >= 0).any() for chunk in part.chunks())


def keys(view: View) -> NDArray[Any]:
    rows = Distinct(view.parts[view.base_index])
    found = (text_of(key) for listing in rows.listings(keys=True) for key in listing.keys)
    return rows.spread(np.fromiter(found, object, len(rows.rows)))


def queries(part: Part) -> dict[str, str]:
    """Those of the part's indexes, each with the field that it reads."""
    has_index = part.shard_set.inputs and part.shard_set.row_count and not part.shard_set.attachment
    summary = part.shard_set.lister().summary(part.shard_set.shard_of(0)) if has_index else None
    return fields_by_query(summary["meta_rules"] if summary else ())


def table_columns(view: View) -> list[str]:
    tables = (
        part
        for part in view.parts
        if part.shard_set.table_digest is not None and not part.shard_set.attachment
    )
    return sorted({field for part in tables for field in Distinct(part).fields()})


def cells(view: View, field: str) -> NDArray[Any]:
    """Numbers or booleans if every cell is one or is blank, and otherwise text."""
    values = _Values()
    try:
        for chunk in payloads(view, field, range(view.row_count)):
            values.extend(list(map(_parsed, chunk)))
    except ValueError:
        values = _Values()
        for chunk in payloads(view, field, range(view.row_count)):
            values.extend(list(map(_text, chunk)))
    return values.finish()


def _parsed(cell: bytes | None) -> Any:
    word = (cell or b"").strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if not _NUMBER.fullmatch(word):
        raise ValueError
    return int(word) if _INTEGER.fullmatch(word) else float(word)


def _text(cell: bytes | None) -> str | bytes | None:
    try:
        return None if cell is None else cell.decode()
    except UnicodeDecodeError:
        return cell


def payloads(view: View, field: str, rows: Sequence[int]) -> Iterator[list[bytes | None]]:
    reader = RowReader([view.narrowed((field,))])
    for start in range(0, len(rows), _CHUNK_ROWS):
        yield [sample.get(field) for sample in reader.take(rows[start : start + _CHUNK_ROWS])]


def _indexed(view: View, part: Part, query: str) -> NDArray[Any]:
    rows = Distinct(part)
    values = _Values()
    for listing in rows.listings(query=query):
        values.extend_from_json(b"[%b]" % listing.values)
    values.extend([None] * bool(rows.has_gaps))
    # The new values join the others, so that one type is found for all.
    replaced, new_values = _replaced(view, part, query)
    values.extend(new_values)
    found = values.finish()
    old_count = len(found) - len(replaced)
    result = rows.spread(found[:old_count])
    result[replaced] = found[old_count:]
    return result


def _replaced(view: View, part: Part, query: str) -> tuple[list[int], list[Any]]:
    """The rows in which an overlay or a join hides the query's member, and their values."""
    before = list(itertools.takewhile(lambda other: other is not part, view.parts))
    if not before or not (field := queries(part).get(query, "").lower()):
        return [], []
    # An overlay counts even if its field is not among those that are read.
    before = [Part(x.with_all_fields() if _is_overlay(x) else x, rows) for x, rows in before]
    hiding = View([*before, part], len(before)).narrowed((field,))
    rows = np.flatnonzero(np.any([first_sizes(x) >= 0 for x in hiding.parts[:-1]], axis=0)).tolist()
    found = itertools.chain.from_iterable(payloads(hiding, field, rows))
    return rows, [select_json(payload or b"", query) for payload in found]


def _is_overlay(shard_set: ShardSet) -> bool:
    return not shard_set.inputs and shard_set.table_digest is None


class _Values:
    """Gathers chunks of values in the least space, and then finds the one type that holds all."""

    def __init__(self) -> None:
        self._chunks: list[NDArray[Any]] = []
        self._types: set[type] = set()
        self._integer_max = 0

    def extend(self, values: list[Any]) -> None:
        if not values:
            return
        types = set(map(type, values))
        self._types |= types
        if int in types:
            integers = values if len(types) == 1 else [x for x in values if type(x) is int]
            self._integer_max = max(self._integer_max, max(integers), -1 - min(integers))
        self._chunks.append(np.fromiter(values, self._type_for(types), len(values)))

    def extend_from_json(self, text: bytes) -> None:
        """Most lists are of one type, which a parser checks far sooner than Python."""
        with contextlib.suppress(msgspec.DecodeError, OverflowError):
            if text.startswith(b'["'):
                return self._add(str, msgspec.json.decode(text, type=list[str]), object)
            if b"." not in text:
                return self._add(int, msgspec.json.decode(text, type=list[int]), np.int64)
            floats = msgspec.json.decode(text, type=list[float])
            # The parser would take an integer for a float.
            if np.count_nonzero(np.frombuffer(text, np.uint8) == ord(".")) == len(floats):
                return self._add(float, floats, np.float64)
        try:
            values = msgspec.json.decode(text)
        except msgspec.DecodeError:
            values = json.loads(text)  # It also knows NaN, and bytes that are not UTF-8.
        return self.extend(values)

    def _add(self, kind: type, values: list[Any], dtype: Any) -> None:
        chunk = np.fromiter(values, dtype, len(values))
        if kind is int:
            self._integer_max = max(self._integer_max, int(chunk.max()), -1 - int(chunk.min()))
        self._types.add(kind)
        self._chunks.append(chunk)

    def finish(self) -> NDArray[Any]:
        kind = self._type_for(self._types)
        is_exact = self._integer_max < _EXACT_MAX
        if self._types <= {int, float, _NONE} and self._types != {_NONE} and is_exact:
            kind = np.float64 if kind is object else kind
        chunks = [x.astype(kind, copy=False) for x in self._chunks] or [np.empty(0, kind)]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def _type_for(self, types: set[type]) -> Any:
        """The type that holds such values without any loss."""
        if types == {int} and self._integer_max < 2**63:
            return np.int64
        return np.bool_ if types == {bool} else np.float64 if types == {float} else object

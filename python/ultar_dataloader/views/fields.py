"""Fields as users name them, and the error for one that no row has."""

import contextlib
import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.cache import computed_once
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.views.view import View

_Rows: TypeAlias = "range | array[int]"

_RUN_ROWS = 256
_RUN_COUNT_MAX = 64
"""A run costs a read or two of an index."""

NOT_FIELDS = {"__key__", "__url__", "__source__"}
"""The items of a sample that say where it is from."""


def texts_of(fields: str | Iterable[str]) -> tuple[str, ...]:
    texts = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"fields must be strings, not {texts!r}")
    return texts


def names_of(texts: Iterable[str]) -> tuple[str, ...]:
    """The fields to read. A name with a semicolon may be one field, or alternatives."""
    names = (x for text in texts for x in (text, *(alternatives(text) if ";" in text else ())))
    # Lua and meta rules spell a field with its dot.
    return tuple({form: None for name in names for form in (name, name.removeprefix("."))})


def alternatives(text: str) -> list[str]:
    """The fields in a text such as `"jpg;png"`, as samples name them."""
    found = text.split(";") if isinstance(text, str) else [""]
    fields = [field.strip().lower().removeprefix(".") for field in found if field.strip()]
    if not fields:
        raise TypeError(f"a field is text, such as 'jpg', or 'jpg;png' for either, not {text!r}")
    return fields


def new_names(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """From pairs of alternatives and their new name, that name for each field."""
    names: dict[str, str] = {}
    for text, name in pairs:
        if not isinstance(name, str) or not name or name != name.lower() or "\0" in name:
            raise ValueError(f"a field's new name is text in lower case, not {name!r}")
        if name in NOT_FIELDS:
            raise ValueError(f"every sample has {name!r} already; choose another name")
        for field in alternatives(text):
            if names.setdefault(field, name) != name:
                raise ValueError(
                    f"{field!r} can have one name only, not {names[field]!r} and {name!r}; copy "
                    "it in a transform"
                )
    return names


def require_fields(option: str, views: Sequence[View], texts: Iterable[str]) -> None:
    """Raise unless each text names a field, or alternatives, that some sample has.

    All rows of the views' shards count, so what holds for a dataset holds for each part of it.
    """
    shard_sets = [x for view in views for x, _ in view.parts if x.row_count]
    missing = [text for text in texts if text not in NOT_FIELDS and shard_sets]
    # Whatever is wrong with an index is for the read that needs it to report.
    with contextlib.suppress(UltarError):
        for rows_of in (_first_row, _runs):
            missing = _lacking(missing, shard_sets, rows_of)
        if missing and any(x.row_count > _RUN_ROWS * _RUN_COUNT_MAX for x in shard_sets):
            missing = _lacking_anywhere(missing, shard_sets)
        if missing:
            raise ValueError(_message(option, missing, shard_sets))


def _lacking_anywhere(texts: list[str], shard_sets: list[ShardSet]) -> list[str]:
    """This may go through all indexes, so one rank does it, and once."""

    def searched() -> bytes:
        missing = _lacking(texts, shard_sets, _first_of_each_shard)
        return json.dumps(_lacking(missing, shard_sets, lambda x: range(x.row_count))).encode()

    sides = [(x.identity, x.table_digest, x.fields, x.renames) for x in shard_sets]
    return list(computed_once(b"fields", (texts, sides), searched, json.loads))


def _lacking(
    texts: list[str], shard_sets: list[ShardSet], rows_of: Callable[[ShardSet], _Rows]
) -> list[str]:
    """Those that none of these rows has. It stops as soon as all are found."""
    for shard_set in shard_sets:
        if not texts:
            break
        rows = rows_of(shard_set)
        with progress("looking for fields", len(rows), is_quiet=len(rows) == 1) as advance:
            for listing in shard_set.lister().listings(rows, layout=True):
                present = {text_of(field).lower() for field in listing.fields}
                texts = [x for x in texts if present.isdisjoint(meanings_of(x))]
                if not texts:
                    break
                advance(listing.row_count)
    return texts


def meanings_of(text: str) -> list[str]:
    return [text.lower(), *alternatives(text)]


def _first_row(shard_set: ShardSet) -> _Rows:
    return range(1)


def _runs(shard_set: ShardSet) -> _Rows:
    """From all over. For a small shard set, these are all its rows."""
    count = shard_set.row_count
    starts = range(0, count, max(_RUN_ROWS, -(-count // _RUN_COUNT_MAX)))
    return array("Q", [row for x in starts for row in range(x, min(x + _RUN_ROWS, count))])


def _first_of_each_shard(shard_set: ShardSet) -> _Rows:
    return array("Q", sorted(set(shard_set.row_starts) - {shard_set.row_count}))


def _message(option: str, missing: list[str], shard_sets: list[ShardSet]) -> str:
    def fields_in(some: Iterable[ShardSet]) -> str:
        listings = (x for each in some for x in each.lister().listings(_runs(each), layout=True))
        return listed(sorted({text_of(y).lower() for x in listings for y in x.fields}), most=40)

    given, stored = fields_in(shard_sets), fields_in(x.with_all_fields() for x in shard_sets)
    known = f"the fields are {stored}" + (f", and the samples get {given}" * (given != stored))
    remedy = "mend the name, leave it out, or write 'jpg;png' where either will do"
    if any("," in text for text in missing):
        remedy = "give several as a list"
    place = repr(shard_sets[-1].label(0))
    place += " or beside it" * (sum(len(x.shards.paths) for x in shard_sets) > 1)
    return f"{option} names {listed(missing)}, which no row has in {place}; {known}; {remedy}"

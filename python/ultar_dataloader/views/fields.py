"""Fields as users name them, and the warning for one that no row seems to have."""

import contextlib
import warnings
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.views.view import SlicedView, View

_RUN_ROWS = 256
_RUN_COUNT_MAX = 64
"""A run costs a read or two of an index. Looking at every row would make opening slow."""

NOT_FIELDS = {"__key__", "__url__", "__source__"}
"""The items of a sample that say where it is from."""


def names_of(fields: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if fields is None:
        return None
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"fields must be strings, not {names!r}")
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


def warn_of_unknown(view: View, names: Mapping[str, str]) -> None:
    """`names` has each field's name in a sample, for which any one of its fields will do."""
    _warn_of_absent("fields", [part.shard_set.with_all_fields() for part in view.parts], names)


def warn_of_undecoded(views: Sequence[View], texts: Iterable[str]) -> None:
    """Each text names a field of the samples, or alternatives."""
    if not any(isinstance(view, SlicedView) for view in views):
        names = {field: text for text in texts for field in alternatives(text)}
        _warn_of_absent("decode", [part.shard_set for x in views for part in x.parts], names)


def _warn_of_absent(option: str, shard_sets: list[ShardSet], names: Mapping[str, str]) -> None:
    own = {field.lower().removeprefix("."): x for field, x in names.items() if x not in NOT_FIELDS}

    def missing() -> set[str]:
        found = {own[field] for field in present & own.keys()}
        return {field for field, name in own.items() if name not in found}

    present: set[str] = set()
    runs = ((shard_set, rows) for shard_set in shard_sets for rows in _runs(shard_set))
    # Whatever is wrong with an index is for the read that needs it to report.
    with contextlib.suppress(UltarError):
        while missing() and (run := next(runs, None)):
            present |= _fields(*run)
        if present and (unknown := sorted(missing())):
            is_sampled = any(x.row_count > _RUN_ROWS * _RUN_COUNT_MAX for x in shard_sets)
            rows_seen = "in a sample of the rows, none" if is_sampled else "no row"
            message = (
                f"{option}= names {listed(unknown)}, which {rows_seen} has; the fields are "
                f"{listed(sorted(present), most=40)}"
            )
            warnings.warn(message, UltarWarning, stacklevel=4 + (option == "decode"))


def _runs(shard_set: ShardSet) -> Iterator["range | array[int]"]:
    """The first row, which mostly settles it; then runs from all over."""
    count = shard_set.row_count
    yield range(min(count, 1))
    step = max(_RUN_ROWS, -(-count // _RUN_COUNT_MAX))
    starts = range(0, count, step)
    yield array("Q", [row for x in starts for row in range(x, min(x + _RUN_ROWS, count))])


def _fields(shard_set: ShardSet, rows: "range | array[int]") -> set[str]:
    listings = shard_set.lister().listings(rows, layout=True)
    return {text_of(field).lower().removeprefix(".") for x in listings for field in x.fields}

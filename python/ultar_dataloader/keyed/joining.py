"""Joins two tables by key. The match is kept in the user's cache, so that one rank computes it."""

import contextlib
import hashlib
import io
import os
import warnings
import zipfile
from typing import NamedTuple

import numpy as np

from ultar_dataloader._arguments import choice
from ultar_dataloader._atomic import write_atomically
from ultar_dataloader._cache import cache_folder, locked
from ultar_dataloader._table import Numbers, Table
from ultar_dataloader.errors import FieldClashError, UltarWarning
from ultar_dataloader.keyed.columns import Distinct
from ultar_dataloader.keyed.matching import match

_VERSION = 1


class _Match(NamedTuple):
    partners: Numbers
    """The right side's row for each of the left's."""
    clashes: list[str]


def join(
    left: Table, right: Table, *, how: str, prefer: str | None
) -> tuple[Table, dict[str, int]]:
    """Return the joined table, and how many rows of each side have no partner."""
    how = choice("how", how, ("inner", "left"))
    prefer = choice("prefer", prefer, (None, "left", "right"))
    partners, clashes = _cached_match(left, right)
    if clashes and not prefer:
        raise FieldClashError(
            f"{_name(left)} and {_name(right)} both have {', '.join(map(repr, clashes))}; "
            'say which wins with prefer="left" or "right", or leave some out with fields='
        )
    has_partner = partners >= 0
    is_used = np.zeros(right.row_count, bool)
    is_used[partners[has_partner]] = True
    unmatched = {"left": int((~has_partner).sum()), "right": int((~is_used).sum())}
    if left.row_count and unmatched["left"] == left.row_count:
        message = f"the join matches no row: {_describe(left)}, and {_describe(right)}"
        warnings.warn(message, UltarWarning, stacklevel=3)
    if how == "inner" and unmatched["left"]:
        left, partners = left.subset(np.flatnonzero(has_partner)), partners[has_partner]
    joined = right.subset(partners).parts
    if prefer == "right":
        return Table(joined + left.parts, len(joined) + left.base_index), unmatched
    return Table(left.parts + joined, left.base_index), unmatched


def _cached_match(left: Table, right: Table) -> _Match:
    sides = [(x.identity, [part.layer.fields for part in x.parts]) for x in (left, right)]
    name = hashlib.sha256(ascii((_VERSION, sides)).encode()).hexdigest()[:32]
    folder = os.path.join(cache_folder(b"joins"), name.encode())
    path = os.fsdecode(os.path.join(folder, b"match.npz"))
    if found := _load(path):
        return found
    with locked(folder):
        if found := _load(path):
            return found
        found = _Match(match(left, right), sorted(_fields(left) & _fields(right)))
        content = io.BytesIO()
        np.savez(content, partners=found.partners, clashes=np.array(found.clashes, str))
        # Without a cache, a join only takes longer.
        with contextlib.suppress(OSError):
            write_atomically(path, content.getvalue())
        return found


def _load(path: str) -> _Match | None:
    """The archive has a checksum for each array, so damage shows as one of these errors."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return _Match(arrays["partners"], arrays["clashes"].tolist())
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):
        return None


def _fields(table: Table) -> set[str]:
    return {field for part in table.parts for field in Distinct(part).fields()}


def _name(table: Table) -> str:
    return repr(table.base.label(0)) if table.base.shards.paths else "the other side"


def _describe(table: Table) -> str:
    if not table.row_count:
        return f"{_name(table)} has no rows"
    return f"{_name(table)} has keys such as {Distinct(table.parts[table.base_index]).key(0)!r}"

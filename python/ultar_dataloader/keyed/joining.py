"""Joins two tables by key."""

import warnings

import numpy as np

from ultar_dataloader._arguments import choice
from ultar_dataloader._table import Table
from ultar_dataloader.errors import FieldClashError, UltarWarning
from ultar_dataloader.keyed.columns import Distinct
from ultar_dataloader.keyed.match_cache import Match, cached_match
from ultar_dataloader.keyed.matching import match


def join(
    left: Table, right: Table, *, how: str, prefer: str | None
) -> tuple[Table, dict[str, int]]:
    """Return the joined table, and how many rows of each side have no partner."""
    how = choice("how", how, ("inner", "left"))
    prefer = choice("prefer", prefer, (None, "left", "right"))
    partners, clashes = cached_match(left, right, _compute)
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


def _compute(left: Table, right: Table) -> Match:
    return Match(match(left, right), sorted(_fields(left) & _fields(right)))


def _fields(table: Table) -> set[str]:
    return {field for part in table.parts for field in Distinct(part).fields()}


def _name(table: Table) -> str:
    return repr(table.base.label(0)) if table.base.shards.paths else "the other side"


def _describe(table: Table) -> str:
    if not table.row_count:
        return f"{_name(table)} has no rows"
    return f"{_name(table)} has keys such as {Distinct(table.parts[table.base_index]).key(0)!r}"

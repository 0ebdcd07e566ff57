"""Joins two tables by key."""

import warnings

import numpy as np

from ultar_dataloader.errors import FieldClashError, UltarWarning
from ultar_dataloader.joins.match_cache import Match, cached_match
from ultar_dataloader.joins.matching import match
from ultar_dataloader.util.arguments import choice
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import View


def join(left: View, right: View, *, how: str, prefer: str | None) -> tuple[View, dict[str, int]]:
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
        return View(joined + left.parts, len(joined) + left.base_index), unmatched
    return View(left.parts + joined, left.base_index), unmatched


def _compute(left: View, right: View) -> Match:
    return Match(match(left, right), sorted(_fields(left) & _fields(right)))


def _fields(view: View) -> set[str]:
    return {field for part in view.parts for field in Distinct(part).fields()}


def _name(view: View) -> str:
    return repr(view.base.label(0)) if view.base.shards.paths else "the other side"


def _describe(view: View) -> str:
    if not view.row_count:
        return f"{_name(view)} has no rows"
    return f"{_name(view)} has keys such as {Distinct(view.parts[view.base_index]).key(0)!r}"

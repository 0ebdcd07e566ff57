"""Joins two views by key."""

import warnings

import numpy as np

from ultar_dataloader.errors import FieldClashError, UltarWarning
from ultar_dataloader.joins.file_names import KeyFunction, match_names, may_name_files, unused_rows
from ultar_dataloader.joins.match_cache import Match, cached_match
from ultar_dataloader.joins.matching import match
from ultar_dataloader.util.arguments import choice
from ultar_dataloader.util.wording import listed
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.sizes import fields_of
from ultar_dataloader.views.view import Part, View


def join(
    left: View, right: View, *, how: str, prefer: str | None, key: KeyFunction | None
) -> tuple[View, dict[str, int]]:
    """Return the joined view, and how many rows of each side have no partner."""
    how = choice("how", how, ("inner", "left"))
    prefer = choice("prefer", prefer, (None, "left", "right"))
    if key is None:
        partners, clashes, is_by_name = cached_match(left, right, _compute)
    else:
        partners = match_names(left, right, np.full(left.row_count, -1), key)
        clashes, is_by_name = _clashes(left, right), True
    if clashes and not prefer:
        raise FieldClashError(
            f"{_name(left)} and {_name(right)} both have {', '.join(map(repr, clashes))}; "
            'say which wins with prefer="left" or "right", keep both with rename=, or leave some '
            "out with fields="
        )
    has_partner = partners >= 0
    unmatched = {"left": int((~has_partner).sum()), "right": len(unused_rows(right, partners))}
    if left.row_count and unmatched["left"] == left.row_count:
        message = f"the join matches no row: {_describe(left)}, and {_describe(right)}"
        warnings.warn(message, UltarWarning, stacklevel=3)
    if how == "inner" and unmatched["left"]:
        left, partners = left.subset(np.flatnonzero(has_partner)), partners[has_partner]
    joined = right.subset(partners).parts
    if is_by_name:
        joined = tuple(Part(shard_set.with_own_keys(), rows) for shard_set, rows in joined)
    if prefer == "right":
        return View(joined + left.parts, len(joined) + left.base_index), unmatched
    return View(left.parts + joined, left.base_index), unmatched


def renamed(view: View, names: dict[str, str]) -> View:
    fields = fields_of(view)
    if unknown := [field for field in names if field not in fields]:
        raise ValueError(f"rename= names {listed(unknown)}, but the fields are {listed(fields)}")
    if taken := [name for name in names.values() if name in fields and name not in names]:
        raise FieldClashError(f"{_name(view)} has {listed(taken)} already; choose another name")
    return view.renamed(names)


def _compute(left: View, right: View) -> Match:
    exact = partners = match(left, right)
    if right.base.table_digest is not None and may_name_files(left, right, exact):
        partners = match_names(left, right, exact, None)
    return Match(partners, _clashes(left, right), not np.array_equal(partners, exact))


def _clashes(left: View, right: View) -> list[str]:
    return sorted(set(fields_of(left)).intersection(fields_of(right)))


def _name(view: View) -> str:
    return repr(view.base.label(0)) if view.base.shards.paths else "the other side"


def _describe(view: View) -> str:
    if not view.row_count:
        return f"{_name(view)} has no rows"
    return f"{_name(view)} has keys such as {Distinct(view.parts[view.base_index]).key(0)!r}"

"""`Join`: some rows, with the fields of those of another side that have the same keys."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ultar_dataloader.errors import (
    AmbiguousKeyError,
    FieldClashError,
    TableError,
    UnfollowableError,
)
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.matching.by_key import match
from ultar_dataloader.recipes.matching.by_name import (
    KeyFunction,
    match_names,
    match_spellings,
    may_name_files,
    near_miss,
    unused_rows,
)
from ultar_dataloader.recipes.matching.cache import Match, cached_match
from ultar_dataloader.recipes.recipe import Recipe, UserFunction
from ultar_dataloader.recipes.subset import Subset, compact
from ultar_dataloader.util.arguments import choice
from ultar_dataloader.util.wording import listed
from ultar_dataloader.views.attached import AttachedFields
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.fields import require_fields
from ultar_dataloader.views.sizes import fields_of
from ultar_dataloader.views.view import Numbers, Part, View


class Join(Subset):
    """`right` is made again only to find which rows of the left an inner join had."""

    def __init__(self, left: Recipe, right: Recipe, terms: "Terms") -> None:
        if terms.names:
            _check_names(right.view.narrowed(terms.fields), terms.names)
        self._terms = terms._replace(key=terms.key and UserFunction(terms.key))
        view, numbers, self.unmatched = terms.joined(left.view, right.view)
        """How many rows of each side have no partner."""
        if left.view.row_count and self.unmatched["left"] == left.view.row_count:
            _require_a_match(left.view, right.view, terms)
        super().__init__(view, numbers, left, right)

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        return np.flatnonzero(self._terms.match(parent, self._right_at(edition)).partners >= 0)

    def _made_at(self, edition: Edition) -> Earlier:
        left = super()._made_at(edition)
        terms = self._terms._replace(how="left")
        return left._replace(view=lambda: terms.joined(left.view(), self._right_at(edition))[0])

    def _right_at(self, edition: Edition) -> View:
        """A table has no history, but may well have the same keys."""
        with contextlib.suppress(UnfollowableError, IndexError):
            return self.parents[1].at(edition.parents[1]).view()
        return self.parents[1].view


class Terms(NamedTuple):
    """The arguments of a join. `fields` and `names` are for the right side."""

    how: str
    prefer: str | None
    key: KeyFunction | None = None
    fields: tuple[str, ...] | None = None
    names: Mapping[str, str] | None = None

    def match(self, left: View, right: View) -> Match:
        right = self._shown(right)
        if self.key is None:
            return cached_match(left, right, _compute)
        partners = match_names(left, right, np.full(left.row_count, -1), self.key)
        return Match(match_spellings(left, right, partners, self.key), _clashes(left, right), True)

    def joined(self, left: View, right: View) -> tuple[View, "Numbers | None", dict[str, int]]:
        """The view, the rows of the left that it has if not all, and the counts of the others."""
        how = choice("how", self.how, ("inner", "left"))
        prefer = choice("prefer", self.prefer, (None, "left", "right"))
        (partners, clashes, is_by_name), right = self.match(left, right), self._shown(right)
        in_pieces = AttachedFields(x for view in (left, right) for x, _ in view.parts).names
        if both := sorted(in_pieces.intersection(clashes)):
            raise FieldClashError(
                f"both sides have {listed(both)}, and one has attached lists or spans there; keep "
                "both with rename=, or leave one out with fields="
            )
        if clashes and not prefer:
            raise FieldClashError(
                f"{_name(left)} and {_name(right)} both have {', '.join(map(repr, clashes))}; "
                'say which wins with prefer="left" or "right", keep both with rename=, or leave '
                "some out with fields="
            )
        has_partner, numbers = partners >= 0, None
        unmatched = {"left": int((~has_partner).sum()), "right": len(unused_rows(right, partners))}
        if how == "inner" and unmatched["left"]:
            numbers = compact(np.flatnonzero(has_partner), left)
            left, partners = left.subset(numbers), partners[has_partner]
        joined = right.subset(partners).parts
        if is_by_name:
            joined = tuple(Part(shard_set.with_own_keys(), rows) for shard_set, rows in joined)
        if prefer == "right":
            return View(joined + left.parts, len(joined) + left.base_index), numbers, unmatched
        return View(left.parts + joined, left.base_index), numbers, unmatched

    def _shown(self, right: View) -> View:
        right = right.narrowed(self.fields)
        return right.renamed(self.names) if self.names else right


def _check_names(view: View, names: Mapping[str, str]) -> None:
    groups = [
        ";".join(x for x in names if names[x] == new) for new in dict.fromkeys(names.values())
    ]
    require_fields("rename=", [view], groups)
    fields = fields_of(view)
    if taken := [name for name in names.values() if name in fields and name not in names]:
        raise FieldClashError(f"{_name(view)} has {listed(taken)} already; choose another name")


def _require_a_match(left: View, right: View, terms: Terms) -> None:
    """Subsets may have nothing in common by chance, so all rows of their shards count."""
    if not (right.row_count or right.base.table_digest is not None):
        return
    if not (left.base_rows is None and right.base_rows is None):
        try:
            if (terms.match(View.of(left.base), View.of(right.base)).partners >= 0).any():
                return
        except AmbiguousKeyError:
            return
    raise ValueError(
        f"the join matches no row: {_describe(left)}, and {_describe(right)}; name the column with "
        "the keys with on=, or give key= a function that turns the one kind into the other"
    )


def _compute(left: View, right: View) -> Match:
    exact = partners = match(left, right)
    is_table = right.base.table_digest is not None
    if is_table and may_name_files(left, right, exact):
        partners = match_names(left, right, exact, None)
    partners = match_spellings(left, right, partners, None)
    if is_table and (pair := near_miss(left, right, partners)):
        raise TableError._about(
            right.base.label(0),
            f"its key {pair[1]!r} does not match {pair[0]!r} of {_name(left)}, as if a spreadsheet "
            "had dropped zeros or added spaces",
            f"mend the keys, or give key=lambda key: key.strip().zfill({len(pair[0])}); if they "
            "are different samples, give key=str",
        )
    return Match(partners, _clashes(left, right), not np.array_equal(partners, exact))


def _clashes(left: View, right: View) -> list[str]:
    return sorted(set(fields_of(left)).intersection(fields_of(right)))


def _name(view: View) -> str:
    return repr(view.base.label(0)) if view.base.shards.paths else "the other side"


def _describe(view: View) -> str:
    if not view.row_count:
        return f"{_name(view)} has no rows"
    return f"{_name(view)} has keys such as {Distinct(view.parts[view.base_index]).key(0)!r}"

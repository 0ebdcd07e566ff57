"""`Attach`: some rows, with the members of another dataset that their cells name."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ultar_dataloader.errors import FieldClashError, UnfollowableError
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.matching.links import Links, SlotRows, links_of, row_error
from ultar_dataloader.recipes.matching.member_names import stored
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.recipes.subset import Subset, compact
from ultar_dataloader.shards.attachment import Attachment
from ultar_dataloader.util.arguments import choice
from ultar_dataloader.views.fields import alternatives, names_of, new_names, require_fields
from ultar_dataloader.views.lazy_rows import Composed, LazyRows, Marked
from ultar_dataloader.views.view import Numbers, Part, View

_CellRole = Literal["list", "start", "seconds"]


class Attach(Subset):
    def __init__(self, left: Recipe, right: Recipe, terms: "Terms", missing: str) -> None:
        choice("missing", missing, ("error", "drop"))
        self._terms = terms = terms.checked(left.view, right.view)
        links = terms.links(left.view, right.view)
        if links.missing and (missing == "error" or links.missing_count == left.view.row_count):
            raise _missing_error(left.view, links, terms.on)
        deleted_count = links.lost_count - links.missing_count
        self.unmatched = {"left": links.missing_count, "deleted": deleted_count}
        view, numbers = terms.attached(left.view, right.view, links), None
        if links.lost_count:
            view = view.subset(numbers := compact(links.kept, left.view))
        super().__init__(view, numbers, left, right)

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        links = self._terms.links(parent, self.parents[1].at(edition.parents[1]).view())
        return links.kept if links.lost_count else np.arange(parent.row_count)

    def _made_at(self, edition: Edition) -> Earlier:
        if len(edition.parents) != len(self.parents):
            raise UnfollowableError("the state's rows had nothing attached")
        left, right = super()._made_at(edition), self.parents[1].at(edition.parents[1])

        def made() -> tuple[View, Links]:
            own, other = left.view(), right.view()
            links = self._terms.links(own, other)
            return self._terms.attached(own, other, links), links

        if len(right.erased):
            # A member that no index has any more takes its rows with it.
            view, links = made()
            if links.lost_count:
                erased = np.setdiff1d(np.arange(left.row_count), left.unerased[links.kept])
                return left._replace(erased=erased, view=lambda: view.subset(links.kept))
        return left._replace(view=lambda: made()[0])


class Terms(NamedTuple):
    """As `Dataset.attach` documents them."""

    on: str
    field: str | None
    into: str | None
    start: str | None
    seconds: str | None

    def checked(self, left: View, right: View) -> Self:
        """With each column as samples name it."""
        columns: dict[str, Any] = {}
        for option in ("on", "start", "seconds"):
            if (text := getattr(self, option)) is None and option != "on":
                continue
            if not isinstance(text, str) or not text.strip():
                raise TypeError(f"{option}= is the name of a column, not {text!r}")
            name = text.strip().lower()
            columns[option] = "__key__" if option == "on" and name == left.base.key_column else name
            require_fields(f"{option}=", [left], [columns[option]])
            if any(x.attached_name == name for x, _ in left.parts):
                raise ValueError(f"{name!r} has been attached; keep its names with into=")
        into = self.into or self.on.strip().lower()
        if into == "__key__":
            raise ValueError('on="__key__" needs into=, a name for the new field')
        new_names([("any", into)])
        if into != columns["on"] and _has_field(left, into):
            raise FieldClashError(f"the rows have {into!r} already; give into= another name")
        if any(x.attachment for x, _ in right.parts):
            raise ValueError("the other dataset has attachments itself; attach their source")
        require_fields("field=", [right], [self.field] if self.field else [])
        return self._replace(**columns, into=into)

    def links(self, left: View, right: View) -> Links:
        wanted = alternatives(self.field) if self.field else []
        return links_of(left, self.on, self._shown(right), wanted)

    def attached(self, left: View, right: View, links: Links) -> View:
        """It has all rows of the left. There is a part for each slot and each part of the right."""
        has_span, has_lists = bool(self.start or self.seconds), bool(len(links.is_list))
        parts = list(left.renamed({self.on: ""}).parts if self.into == self.on else left.parts)
        for position, number in links.slots:
            field, rows = links.field_names[number], SlotRows(links, position, number)
            own = Attachment(
                "item" if has_span or has_lists else "whole", field, position, has_span
            )
            parts += self._parts(self._shown(right), own, rows)
        if has_lists:
            parts += self._cells(left, "list", self.on, Marked(links.is_list))
        if self.start:
            parts += self._cells(left, "start", self.start, None)
        if self.seconds:
            parts += self._cells(left, "seconds", self.seconds, None)
        return View(parts, left.base_index)

    def _cells(
        self, left: View, role: _CellRole, name: str, rows: LazyRows | None
    ) -> Iterator[Part]:
        for part in left.narrowed((name,)).parts:
            for field in part.shard_set.fields or ():
                yield from self._parts(View([part], 0), Attachment(role, field.lower()), rows)

    def _parts(self, view: View, attachment: Attachment, rows: LazyRows | None) -> Iterator[Part]:
        assert self.into
        for shard_set, own in view.parts:
            alone = stored(shard_set).narrowed((attachment.field,))
            if alone.fields and dict(shard_set.renames).get(attachment.field) != "":
                alone = alone.attached(self.into, attachment)
                yield Part(alone, own if rows is None else Composed(own, rows))

    def _shown(self, right: View) -> View:
        return right.narrowed(names_of([self.field]) if self.field else None)


def _has_field(view: View, field: str) -> bool:
    try:
        require_fields("", [view], [field])
    except ValueError:
        return False
    return bool(view.base.row_count)


def _missing_error(left: View, links: Links, column: str) -> Exception:
    assert links.missing
    row, name, example = links.missing
    known = "which is empty" if example is None else f"whose members have names such as {example!r}"
    remedy = "check on= and field=, and that all shards are there"
    if links.missing_count < left.row_count:
        remedy += '; or leave such rows out with missing="drop"'
    counts = f"in {links.missing_count:,} of {left.row_count:,} rows"
    before = f"{counts}, {column!r} names nothing in the other dataset, {known}: "
    return row_error(left, row, f"has {name!r}", remedy, before)

"""`Whole`: all rows of some shards, with the edits that their history has."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.view import View

if TYPE_CHECKING:
    from ultar_dataloader.recipes.earlier import Earlier
    from ultar_dataloader.recipes.edition import Edition


class Opening(Protocol):
    """How a dataset was opened, so that it can be opened as it was before."""

    def view(self) -> View: ...

    def at_commits(self, commits: Mapping[str, str]) -> "Opening": ...


class Whole(Recipe):
    def __init__(self, view: View, opening: Opening | None = None) -> None:
        super().__init__(view)
        self._opening = opening

    def at_commits(self, commits: Mapping[str, str]) -> Recipe:
        if not self._opening or commits.keys().isdisjoint(self.view.commits):
            return self
        opening = self._opening.at_commits(commits)
        return Whole(opening.view(), opening)

    def _notes(self) -> dict[str, Any]:
        past = self.view.base.past
        return {"numbering": self.view.numbering, "marks": past.marks} if past else {}

    def _made_at(self, edition: "Edition") -> "Earlier":
        from ultar_dataloader.recipes.history import earlier_in

        return earlier_in(self.view, edition)

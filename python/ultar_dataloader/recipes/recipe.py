"""`Recipe`: how a dataset's rows come about. Data that never changes imports no numpy here."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.views.view import Numbers, View

if TYPE_CHECKING:
    from ultar_dataloader.recipes.earlier import Earlier, Moves
    from ultar_dataloader.recipes.edition import Edition

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")


class Recipe(ABC):
    """It is immutable, and can be pickled."""

    def __init__(self, view: View, *parents: "Recipe") -> None:
        self.view = view
        """Today's rows."""
        self.parents = parents

    @functools.cached_property
    def edition(self) -> "Edition":
        """What a checkpoint notes of today's rows, and `at` takes."""
        from ultar_dataloader.recipes.edition import Edition

        return Edition(
            rows=self.view.row_count,
            identity=self.view.identity,
            payloads=tuple(self.view.payload_identities),
            parents=tuple(parent.edition for parent in self.parents),
            **self._notes(),
        )

    def at(self, edition: "Edition") -> "Earlier":
        """Its rows as they were, or `UnfollowableError`."""
        from ultar_dataloader.recipes.earlier import Earlier

        return Earlier.of(self.view) if edition.is_alike(self.edition) else self._made_at(edition)

    def recut(self, edition: "Edition", parts: Numbers, like: "Edition") -> "Moves":
        """To cut windows of then as those of `like` are, after the `parts` that are still there."""
        raise UnfollowableError(
            "its windows are being cut to a new length, and these rows are not all windows of "
            "their documents; split or select the documents, and cut the windows from those"
        )

    def at_commits(self, commits: Mapping[str, str]) -> "Recipe":
        """The same at these commits of the Hub, if it can be opened anew."""
        return self

    def _notes(self) -> dict[str, Any]:
        """The fields of its edition that are its own."""
        return {}

    @abstractmethod
    def _made_at(self, edition: "Edition") -> "Earlier": ...


class UserFunction(Generic[_Argument, _Result]):
    """Part of a recipe. Workers never call it, so a pickle goes without it if it must."""

    def __init__(self, function: Callable[[_Argument], _Result] | None) -> None:
        self._function = function

    def __call__(self, argument: _Argument) -> _Result:
        if self._function is None:
            raise UnfollowableError("its function was lost in a pickle; define it with def")
        return self._function(argument)

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        try:
            pickle.dumps(self._function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return UserFunction, (None,)
        return UserFunction, (self._function,)

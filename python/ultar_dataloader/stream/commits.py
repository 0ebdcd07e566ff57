"""The commits of the Hub in a state. A job goes on with the data that it began on."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ultar_dataloader.storage.hub_urls import COMMIT
from ultar_dataloader.stream.states import damaged
from ultar_dataloader.views.view import View


def of_views(views: Sequence[View]) -> dict[str, str]:
    inputs = (part.shard_set.inputs for view in views for part in view.parts)
    return {name: x for each in inputs if each for name, x in each.storage.commits.items()}


def differing(state: Any, views: Sequence[View]) -> dict[str, str]:
    """The state's commits for those branches that have moved since."""
    stored = state.get("commits", {}) if isinstance(state, Mapping) else {}
    if not isinstance(stored, Mapping) or not all(
        isinstance(x, str) and re.fullmatch(COMMIT, x) for x in stored.values()
    ):
        raise damaged("commits")
    own = of_views(views)
    return {name: x for name, x in stored.items() if own.get(name, x) != x}


def reopened(view: View, commits: Mapping[str, str]) -> View:
    """The same dataset at these commits. One that has been selected from or joined stays."""
    is_concerned = not commits.keys().isdisjoint(of_views([view]))
    return view.opening.at_commits(commits).view() if view.opening and is_concerned else view


def described(commits: Mapping[str, str]) -> str:
    return " and ".join(f"the commit {x} of {name!r}" for name, x in commits.items())

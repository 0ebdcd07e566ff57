"""What a stream's state has, and its resume does, on account of data that changes.

Data that has never changed pays for no import of numpy here.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.stream import mix_states
from ultar_dataloader.stream.groups import GroupSchedule
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Cursor, Schedule
from ultar_dataloader.stream.states import StateReader, differing, packed_bits, remedy_for
from ultar_dataloader.views.view import View


def progress(
    views: Sequence[View], ordering: Ordering, schedule: Schedule, cursor: Cursor
) -> dict[str, Any]:
    state: dict[str, Any] = {}
    if has_past := any(view.base.past for view in views):
        state["editions"] = [
            [view.numbering, list(map(list, past.marks))]
            if (past := view.base.past)
            else [None, []]
            for view in views
        ]
    if isinstance(schedule, GroupSchedule) and ordering.cut:
        state["cut"] = ordering.cut
    if not (ordering.carries or (has_past and isinstance(schedule, GroupSchedule))):
        return state
    from ultar_dataloader.stream import following

    if isinstance(schedule, GroupSchedule):
        # With other lengths, the window's groups could not be found again.
        first, taken = schedule.delivered(cursor.position)
        state |= {"taken_from": first, "taken": packed_bits(taken - first)}
    else:
        first, taken = following.delivered(cursor)
    if ordering.carries and any(carried := following.progress(ordering, first, taken)):
        state["carried"] = carried
    return state


class Resume(NamedTuple):
    """The stream that is to take a state."""

    kind: str
    terms: Mapping[str, Any]
    views: Sequence[View]
    ordering: Ordering
    options: Options

    def read(
        self, state: Mapping[str, Any], versions: Any, *, allow_changes: bool
    ) -> tuple[StateReader, str]:
        """Return the state as it is for today's data, and what has changed, if anything."""
        remedy = remedy_for(state, self.terms["dataset"], versions)
        rows = StateReader.of_part(state, "rows").get_list("rows")
        is_comparable = self.kind != "mix" or len(rows) == len(self.views)
        if not (is_comparable and {"dataset", "payloads"} & {*differing(state, self.terms)}):
            return StateReader(state, self.kind, self.terms, remedy=remedy), ""
        from ultar_dataloader.stream.following import Following
        from ultar_dataloader.views.earlier import UnfollowableError

        try:
            found = Following(state, self.views, self.ordering, is_mix=self.kind == "mix")
            if allow_changes:
                later = found.state(self.terms, self.options)
                return StateReader(later, self.kind, self.terms), str(found)
            way_out = f"The data has changed since: {found}. To go on, give allow_changes=True"
        except UnfollowableError as error:
            way_out = f"allow_changes=True cannot follow this change, as {error}"
        return StateReader(state, self.kind, self.terms, remedy=f"{way_out}. {remedy}"), ""

    def with_carries(self, state: StateReader) -> Ordering:
        ordering = self.ordering
        if self.kind != "mix":
            ordering = mix_states.with_origin(state, ordering)
        cut = state.number("cut") if state.has("cut") else 0
        if not state.has("carried"):
            return dataclasses.replace(ordering, carries=(), cut=cut)
        from ultar_dataloader.stream.following import carried_in, carries_of
        from ultar_dataloader.views.earlier import UnfollowableError

        stored = carried_in(state, len(self.views))
        orders = (source.order for source in ordering.sources)
        try:
            carries = tuple(map(carries_of, stored, orders, self.views))
        except UnfollowableError as error:
            raise CheckpointError(
                f"the state's epoch began on an earlier version, and cannot go on, as {error}; "
                "open the folder or store that has the history"
            ) from None
        return dataclasses.replace(ordering, carries=carries if any(carries) else (), cut=cut)

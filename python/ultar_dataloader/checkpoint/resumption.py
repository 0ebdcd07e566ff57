"""`Resumption`: the segment and the cursor at which a stream goes on from a checkpoint."""

import functools
from typing import TYPE_CHECKING

from ultar_dataloader.checkpoint.capture import capture
from ultar_dataloader.checkpoint.checkpoint import Checkpoint
from ultar_dataloader.checkpoint.comparison import Comparison
from ultar_dataloader.checkpoint.state import TWO_STEPS, damaged
from ultar_dataloader.errors import CheckpointError, UnfollowableError
from ultar_dataloader.order.arrangement import Arrangement
from ultar_dataloader.order.blend import Blend, Phase, Strand, Turns
from ultar_dataloader.order.fixed import Fixed
from ultar_dataloader.order.schedule import phases_from, weights_at
from ultar_dataloader.order.segment import Segment, extent_of
from ultar_dataloader.order.steps import Cursor, Share, Steps, Uneven
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.util.wording import counted

if TYPE_CHECKING:
    from ultar_dataloader.checkpoint.opener import Opener


class Resumption:
    """Making one raises `CheckpointError`, or finds `segment` and `cursor`."""

    def __init__(
        self, checkpoint: Checkpoint, arrangement: Arrangement, share: Share, *, allow_changes: bool
    ) -> None:
        self._then, self._arrangement, self._share = checkpoint, arrangement, share
        now = capture(Segment(arrangement, arrangement.first_blend, 0), Cursor.at(0), share)
        self._comparison = comparison = Comparison(checkpoint, now)
        self._numbers = comparison.numbers()
        has_changes = bool(comparison.changes())
        self.is_rebased = False
        """Whether what follows depends on the cursor, so that all ranks need the same."""
        try:
            self.news = self._news() if comparison.edited else ""
            """What has happened to the data, if anything."""
            if has_changes and not allow_changes:
                news = self.news and f"The data has changed since: {self.news}. "
                raise comparison.refusal(f"{news}To go on, give allow_changes=True")
            self.segment, self.cursor = self._go_on()
        except UnfollowableError as error:
            if has_changes:
                way_out = f"allow_changes=True cannot follow this change, as {error}"
                raise comparison.refusal(way_out) from None
            raise CheckpointError(
                f"the state cannot go on, as {error}. If its epoch began on an earlier version, "
                "open the folder or store that has the history"
            ) from None

    @functools.cached_property
    def _opener(self) -> "Opener":
        from ultar_dataloader.checkpoint.opener import Opener  # It imports numpy.

        return Opener(self._arrangement)

    def _news(self) -> str:
        deleted_count = corrected_count = added_count = 0
        for i in self._comparison.edited:
            then, now = (source.edition for source in self._comparison.pairs[i])
            moves = self._opener.earlier(i, then).moves
            if moves.recut:
                return "its windows have another length"
            deleted_count += len(moves.gone)
            corrected_count += moves.corrected_count
            added_count += max(0, now.rows - then.rows + len(moves.gone))
        deleted = counted(deleted_count, "row")
        return f"{deleted} deleted, {corrected_count:,} corrected and {added_count:,} added"

    def _is_moved(self, source_index: int) -> bool:
        """Whether a source's places have other rows now. Corrections alone move nothing."""
        then, now = self._comparison.pairs[source_index]
        if then.shape != now.shape or source_index not in self._comparison.edited:
            return then.shape != now.shape
        return not self._opener.earlier(source_index, then.edition).moves.keeps_numbers(
            now.edition.rows
        )

    def _go_on(self) -> tuple[Segment, Cursor]:
        then, comparison = self._then, self._comparison
        moved = set(filter(self._is_moved, comparison.pairs))
        cursor = then.cursor(then)
        if moved or not (comparison.has_same_sources and comparison.has_same_plan):
            if then.plan and (then.ranks or then.frontier is None):
                raise UnfollowableError(f"the state does not tell its plan's rows; {TWO_STEPS}")
            if then.ranks and any(source.leftovers for source in then.sources):
                raise UnfollowableError(f"its ranks are within an earlier change; {TWO_STEPS}")
            return self._closed(then, self._merged(None) if then.ranks else cursor, moved)
        segment = self._as_stored(then.phases)
        if then.ranks:
            cursor = self._merged(segment)
            return self._closed(capture(segment, cursor, self._share), cursor, moved)
        if then.plan:
            self._check_plan(segment, cursor)
            cursor = segment.steps(self._share).after(cursor, 0, 1)
        # New weights hold from the first position that has not been dealt out.
        past = [phase for phase in then.phases if phase[0] <= cursor.frontier]
        due, *later = phases_from(self._arrangement.phases, cursor.frontier)
        is_same = weights_at(past, cursor.frontier) == due[1]
        self.is_rebased = not is_same
        return self._as_stored((*past, *([] if is_same else [due]), *later)), cursor

    def _as_stored(self, phases: tuple[Phase, ...]) -> Segment:
        then, arrangement, strands = self._then, self._arrangement, []
        for i, (stored, number) in enumerate(zip(then.sources, self._numbers, strict=True)):
            is_plain = not stored.leftovers and stored.place >= 0
            order = None if is_plain else self._opener.as_stored(i, number, stored)
            rest = arrangement.first_rows[i], number, stored.place, stored.given_count
            strands.append(Strand(order or arrangement.order_of(i, number), *rest))
            if not stored.edition.rows and then.is_mix and any(x[i] for _, x in phases):
                raise damaged("phases")
        has_leftovers = any(stored.leftovers for stored in then.sources)
        blend = Blend(tuple(strands), phases, then.seed)
        blend = self._opener.blend(strands, phases) if has_leftovers else blend
        added_count = then.plan.added_count if then.plan else 0
        return self._checked(Segment(arrangement, blend, then.epoch, then.epoch_start, added_count))

    def _closed(self, then: Checkpoint, cursor: Cursor, moved: set[int]) -> tuple[Segment, Cursor]:
        arrangement, origin = self._arrangement, cursor.frontier - len(cursor.pending)
        self.is_rebased = True
        counts, strands = Turns(then.phases, then.seed).counts_at(cursor), []
        first_epoch = then.epoch if arrangement.has_own_epochs else 0
        for i, (j, number) in enumerate(zip(self._comparison.indexes, self._numbers, strict=True)):
            strand = Strand(arrangement.order_of(i, number), arrangement.first_rows[i], number)
            if j is not None:
                strand = self._opener.following(
                    i,
                    number,
                    then.sources[j],
                    counts[j],
                    is_moved=i in moved,
                    first_epoch=first_epoch,
                )
            strands.append(strand)
        blend = self._opener.blend(strands, phases_from(arrangement.phases, origin))
        epoch_start = then.epoch_start
        if epoch_start is None and arrangement.has_own_epochs:
            epoch_start = then.epoch * self._epoch_rows_then
        segment = self._checked(Segment(arrangement, blend, then.epoch, epoch_start))
        self._check_plan(segment, cursor := Cursor.at(origin))
        return segment, cursor

    def _merged(self, segment: Segment | None) -> Cursor:
        """Where ranks that stood at different places have come to together."""
        from ultar_dataloader.checkpoint.merge import cursor_of_ranks

        then = self._then
        drops_short = bool(then.plan and then.plan.drops_short)

        def steps_of(rank: int) -> Steps:
            uneven: Uneven = "keep" if then.keeps_uneven else "pad"
            share = Share(rank, len(then.ranks), None, uneven, drops_short)
            if segment:
                return segment.steps(share)
            extent = extent_of(
                self._arrangement.options,
                epoch=then.epoch,
                own_rows=None if then.is_mix else self._epoch_rows_then,
                origin=then.phases[0][0],
                place=then.sources[0].place,
                epoch_start=then.epoch_start,
            )
            return Fixed(extent, share, self._arrangement.first_blend)

        return cursor_of_ranks(list(map(then.cursor, then.ranks)), steps_of)

    @property
    def _epoch_rows_then(self) -> int:
        return self._then.sources[0].shape.epoch_rows or self._then.sources[0].edition.rows

    def _check_plan(self, segment: Segment, cursor: Cursor) -> None:
        if self._then.plan and cursor.position < segment.extent.begin:
            raise CheckpointError(
                "the state stands before the first position of its plan's loop; "
                "resume with the start and limit that it was taken with"
            )

    def _checked(self, segment: Segment) -> Segment:
        try:
            _ = segment.extent
        except ValueError:
            raise damaged("epoch") from None
        counts = segment.blend.turns.counts(max(self._then.position, segment.blend.phases[-1][0]))
        pairs = zip(segment.blend.strands, counts, strict=True)
        if any(strand.place + count > POSITION_MAX for strand, count in pairs):
            raise damaged("sources")
        return segment

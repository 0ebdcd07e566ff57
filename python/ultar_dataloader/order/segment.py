"""`Segment`: the positions since the data, the sources or the ranks' places last changed."""

import bisect
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from ultar_dataloader.order.arrangement import Arrangement, OrderOptions
from ultar_dataloader.order.blend import Blend
from ultar_dataloader.order.fixed import Fixed
from ultar_dataloader.order.steps import Extent, Share, Steps
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.view import Numbers

if TYPE_CHECKING:
    from ultar_dataloader.order.planned import Planned


@dataclass(frozen=True)
class Segment:
    arrangement: Arrangement
    blend: Blend
    epoch: int
    """That at which its loop has begun."""
    epoch_start: int | None = None
    """The position of that, if the epoch had another length then."""
    added_count: int = 0
    """The groups that a plan makes beyond its own, so that all epochs have the same steps."""

    def in_epoch(self, epoch: int) -> Self:
        """A loop from the start of that epoch. Counted epochs go on through the same blend."""
        later = replace(self, epoch=epoch, epoch_start=None, added_count=0)
        fresh = replace(later, blend=self.arrangement.first_blend)
        if self.arrangement.has_own_epochs:
            return fresh
        end = fresh.extent.end
        return later if end is None or end > self.blend.origin else fresh

    @property
    def extent(self) -> Extent:
        arrangement, strand = self.arrangement, self.blend.strands[0]
        return extent_of(
            arrangement.options,
            epoch=self.epoch,
            own_rows=None if arrangement.schedule else strand.order.permutation.row_count,
            origin=self.blend.origin,
            place=strand.place,
            epoch_start=self.epoch_start,
        )

    def steps(self, share: Share) -> Steps:
        if not self.arrangement.options.plan:
            return Fixed(self.extent, share, self.blend)
        return self._planned(share)

    def steady_count(self, share: Share) -> int | None:
        """A number of steps that each epoch can be made to have, if they differ in that."""
        options = self.arrangement.options
        if not options.plan or options.epochs != 1 or self.extent.end is None:
            return None
        return (
            Segment(self.arrangement, self.arrangement.first_blend, 0)
            ._planned(share)
            .steady_count()
        )

    def with_step_count(self, share: Share, step_count: int) -> Self:
        planned = replace(self, added_count=0)._planned(share)
        return replace(self, added_count=planned.groups_to_add(step_count))

    def source_of(self, row: int) -> int:
        """The index of the source that has a row of the blend."""
        first_rows = self._first_rows()
        i = bisect.bisect_right(first_rows, row) - 1
        count = len(self.arrangement.sources)
        return i if i < count else self.blend.earlier_views[i - count].source_index

    def today(self, rows: Numbers) -> Numbers:
        """With a plan: for each row, that of today whose length holds for it."""
        if not self.blend.earlier_views:
            return rows
        first_rows, rows = self._first_rows(), rows.copy()
        starts = first_rows[len(self.arrangement.sources) :]
        for (i, view, nearest), start in zip(self.blend.earlier_views, starts, strict=False):
            assert nearest is not None
            is_own = (rows >= start) & (rows < start + view.row_count)
            rows[is_own] = first_rows[i] + nearest[rows[is_own] - start]
        return rows

    def today_of(self, row: int) -> int:
        import numpy as np

        return int(self.today(np.array([row]))[0])

    def _first_rows(self) -> list[int]:
        first_rows = list(self.arrangement.first_rows)
        for _, view, _ in self.blend.earlier_views:
            first_rows.append(first_rows[-1] + view.row_count)
        return first_rows

    def _planned(self, share: Share) -> "Planned":
        from ultar_dataloader.order.planned import Groups, Planned  # It imports numpy.

        plan, extent = self.arrangement.options.plan, self.extent
        assert plan
        groups = Groups(
            plan,
            self.blend,
            extent,
            self.today,
            drops_short=share.drops_short,
            added_count=self.added_count,
        )
        return Planned(extent, share, groups)


def extent_of(
    options: OrderOptions,
    *,
    epoch: int,
    own_rows: int | None,
    origin: int,
    place: int,
    epoch_start: int | None,
) -> Extent:
    """`own_rows` is the length of the one source's epoch, which is at `place` at the origin."""
    epochs, rows, offset = options.epochs, options.epoch_rows or own_rows, 0
    if own_rows is None:
        begin = epoch * (rows or options.limit or 0) + options.start
        end = None if rows is None or epochs is None else begin + epochs * rows
    else:
        assert rows is not None
        offset = 0 if options.epoch_rows else origin - place
        begin = (epoch * rows if epoch_start is None else epoch_start) + options.start
        end = None if epochs is None else offset + (epoch + epochs) * rows
    if options.limit is not None:
        end = begin + options.limit if end is None else min(end, begin + options.limit)
    if max(begin, end or 0) > POSITION_MAX:
        raise ValueError(f"the stream would pass position {POSITION_MAX}; use epochs=None")
    return Extent(max(begin, origin), end, None if own_rows is None else rows, offset)

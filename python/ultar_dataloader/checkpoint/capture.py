"""The checkpoint of a segment at a cursor."""

import bisect
from typing import TYPE_CHECKING

from ultar_dataloader.checkpoint.checkpoint import (
    Checkpoint,
    Shape,
    StoredLeftover,
    StoredPlaces,
    StoredPlan,
    StoredSource,
    cursor_fields,
)
from ultar_dataloader.checkpoint.packed import packed
from ultar_dataloader.order.blend import Strand
from ultar_dataloader.order.order import WholeOrder
from ultar_dataloader.order.segment import Segment
from ultar_dataloader.order.steps import Cursor, Share
from ultar_dataloader.views.view import Numbers

if TYPE_CHECKING:
    from ultar_dataloader.order.remainder import Places


def capture(segment: Segment, cursor: Cursor, share: Share) -> Checkpoint:
    arrangement, blend = segment.arrangement, segment.blend
    options, is_mix = arrangement.options, arrangement.schedule is not None
    views = [source.recipe.view for source in arrangement.sources]
    versions = [view.base.version for view in views]
    has_names = any(isinstance(source.name, str) for source in arrangement.sources)
    has_leftovers = any(strand.order.leftovers for strand in blend.strands)
    counts = blend.turns.counts_at(cursor) if has_leftovers else []
    sources = (
        StoredSource(
            source.recipe.edition,
            name=str(source.name) if has_names else None,
            number=None if strand.number == i else strand.number,
            shape=_shape_of(source.order, source.shape),
            place=strand.place,
            given_count=strand.given_count,
            leftovers=_leftovers(segment, strand, *counts[i]) if strand.order.leftovers else (),
        )
        for i, (source, strand) in enumerate(zip(arrangement.sources, blend.strands, strict=True))
    )
    return Checkpoint(
        epoch=segment.epoch,
        world_size=share.world_size,
        dataset_version=(versions if is_mix else versions[0]) if any(versions) else None,
        shuffle=options.shuffle,
        seed=options.seed,
        sources=tuple(sources),
        is_mix=is_mix,
        epoch_rows=options.epoch_rows,
        plan=_plan_of(segment, share),
        commits={name: x for view in views for name, x in view.commits.items()},
        phases=blend.phases,
        epoch_start=segment.epoch_start,
        keeps_uneven=share.uneven == "keep" and share.world_size > 1,
        **cursor_fields(cursor, has_plan=options.plan is not None),
    )


def first_told(segment: Segment, checkpoint: Checkpoint) -> int:
    """The position from which the checkpoint has all the leftovers that its rows came from."""
    blend, stops = segment.blend, {}
    for i, (strand, stored) in enumerate(zip(blend.strands, checkpoint.sources, strict=True)):
        if dropped_count := len(strand.order.leftovers) - len(stored.leftovers):
            stops[i] = strand.order.leftovers[dropped_count - 1].stop - strand.place

    def is_told(position: int) -> bool:
        counts = blend.turns.counts(position)
        return all(counts[i] >= stop for i, stop in stops.items())

    positions = range(checkpoint.position)
    return bisect.bisect(positions, False, blend.origin, key=is_told) if stops else 0


def _plan_of(segment: Segment, share: Share) -> StoredPlan | None:
    options = segment.arrangement.options
    if not (plan := options.plan):
        return None
    is_measured = all(x.recipe.edition.cut for x in segment.arrangement.sources)
    return StoredPlan(
        plan.kind,
        plan.digest,
        plan.span_rows,
        capacity=plan.capacity,
        start=options.start,
        limit=options.limit,
        drops_short=share.drops_short,
        added_count=segment.added_count,
        keepsake=None if is_measured else plan.keepsake,
    )


def _shape_of(order: WholeOrder, blocks: tuple[int, int] | None) -> Shape:
    if not order.weights_digest:
        return Shape(blocks)
    order.keep()
    return Shape(blocks, order.weights_digest, order.permutation.row_count)


def _leftovers(
    segment: Segment, strand: Strand, pending: Numbers, count: int
) -> tuple[StoredLeftover, ...]:
    """Those that are not over yet, given what `Turns.counts_at` has for the strand."""
    from ultar_dataloader.checkpoint.recut import CutLeftover  # It imports numpy.

    plan, has_blocks = segment.arrangement.options.plan, segment.arrangement.sources[0].shape
    pending, frontier = pending + strand.place, count + strand.place
    # A plan has to find the span in hand again, and with it the rows that it has given.
    needed_from = pending.min(initial=frontier) - (plan.span_rows if plan else 0)
    stored = []
    for each in strand.order.leftovers:
        if each.stop > needed_from:
            permutation = each.order.permutation
            blocks = has_blocks and (permutation.lane_count, permutation.run_rows)
            places, left = _stored(each.places), _stored(each.left(pending, frontier))
            shape, parts = _shape_of(each.order, blocks), None
            if isinstance(each, CutLeftover):
                due = each.parts_left(pending, frontier)
                parts = packed(each.parts.ravel()), packed(due.ravel())
            stored.append(StoredLeftover(each.edition, places, each.stop, left, shape, parts))
    return tuple(stored)


def _stored(places: "Places") -> StoredPlaces:
    tail = places.tail
    return StoredPlaces(packed(places.listed), (tail.start, tail.stop) if tail else (0, 0))

"""`merge_states`: one state for ranks that stood at different places."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from ultar_dataloader.checkpoint.checkpoint import Checkpoint, StoredCursor
from ultar_dataloader.checkpoint.comparison import all_terms
from ultar_dataloader.checkpoint.packed import COUNT_MAX
from ultar_dataloader.checkpoint.state import state_of
from ultar_dataloader.checkpoint.upgrade import checkpoint_of
from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.order.steps import Cursor, Steps


def merged(states: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    if isinstance(states, Mapping):
        raise TypeError("merge_states takes a list with the state of each rank, in their order")
    checkpoints = [checkpoint_of(state, ()) for state in states]
    sizes = {x.world_size for x in checkpoints}
    if sizes != {len(checkpoints)}:
        raise CheckpointError(
            f"these are {len(checkpoints)} states, and they were taken on {sorted(sizes)} ranks; "
            "give that of each rank, in the order of the ranks"
        )
    last = max(checkpoints, key=lambda x: x.position)
    for rank, checkpoint in enumerate(checkpoints):
        own, other = _segment_terms(checkpoint), _segment_terms(last)
        if name := next((x for x in own if own[x] != other[x]), None):
            raise CheckpointError(
                f"the states are not of one loop: {name} is {own[name]!r} on rank {rank} and "
                f"{other[name]!r} on rank {checkpoints.index(last)}; take them while all ranks are "
                "in the same epoch of the same stream"
            )
    if all(x == last for x in checkpoints):
        return state_of("stream", last)
    if any(x.ranks for x in checkpoints):
        raise CheckpointError("some of these states have been merged already; load that one")
    first = min(checkpoints, key=lambda x: x.position)
    if (distance := last.position - first.position) > COUNT_MAX // 2:
        raise CheckpointError(
            f"the ranks stand {distance:,} positions apart, and at most {COUNT_MAX // 2:,} can be "
            "merged; load each rank's own state, on the same number of ranks"
        )
    ranks = tuple(StoredCursor(x.position, x.frontier, x.pending) for x in checkpoints)
    return state_of("stream", structs.replace(first, ranks=ranks))


def cursor_of_ranks(cursors: Sequence[Cursor], steps_of: Callable[[int], Steps]) -> Cursor:
    """What any rank has left before the furthest one is pending."""
    steps = list(map(steps_of, range(len(cursors))))
    cursors = [own.after(cursor, 0, 1) for own, cursor in zip(steps, cursors, strict=True)]
    frontier = max(cursor.frontier for cursor in cursors)
    if frontier - min(cursor.position for cursor in cursors) > COUNT_MAX:
        raise CheckpointError("the ranks in the state stand too far apart; use another state")
    own = [own.own_positions(cursor, frontier) for own, cursor in zip(steps, cursors, strict=True)]
    pending = np.unique(np.concatenate(own))
    return Cursor(frontier - len(pending), frontier, pending)


def _segment_terms(checkpoint: Checkpoint) -> dict[str, Any]:
    return all_terms(checkpoint) | {
        "epoch": checkpoint.epoch,
        "the weights": checkpoint.phases,
        "the sources' places then": [source.place for source in checkpoint.sources],
    }

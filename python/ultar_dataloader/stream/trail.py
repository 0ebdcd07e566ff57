"""`Trail`: how far back the steps of a resumed loop can be worked out."""

from typing import TYPE_CHECKING, NamedTuple, Self

from ultar_dataloader.order.segment import Segment
from ultar_dataloader.order.steps import Cursor, Uneven

if TYPE_CHECKING:
    from ultar_dataloader.checkpoint.checkpoint import Checkpoint


class Gait(NamedTuple):
    """What turns positions into steps."""

    world_size: int
    batch_size: int | None
    uneven: Uneven
    drop_last: bool
    worker_count: int
    """1 unless workers deal out blocks."""


class Trail(NamedTuple):
    """A loader may give the batch size only after the resume, so gaits are compared late."""

    gait: Gait | None = None
    """That of the job which took the state, if it tells."""
    start: int = 0
    """The position from which the job had it."""
    stop: int = 0
    """That of the resume."""

    @classmethod
    def of(cls, checkpoint: "Checkpoint", position: int) -> Self:
        if checkpoint.ranks:
            return cls(None, position, position)
        if not (loop := checkpoint.loop):
            return cls()
        worker_count = loop.dealing[0] if loop.dealing else 1
        terms = checkpoint.world_size, loop.batch_size, loop.uneven, loop.drop_last, worker_count
        return cls(Gait(*terms), loop.known_from, position)

    def known_from(self, gait: Gait) -> int:
        """The position from which the steps were made in that gait."""
        return self.start if gait == self.gait else self.stop

    def noted(
        self, checkpoint: "Checkpoint", segment: Segment, gait: Gait, start: Cursor, step_count: int
    ) -> "Checkpoint":
        """The checkpoint with its `loop`, which has made so many steps from `start`."""
        from msgspec import structs

        from ultar_dataloader.checkpoint.capture import first_told
        from ultar_dataloader.checkpoint.checkpoint import Loop, StoredCursor, cursor_fields

        options, dealing = segment.arrangement.options, None
        if gait.worker_count > 1:
            stored = StoredCursor(**cursor_fields(start, has_plan=False))
            dealing = gait.worker_count, stored, step_count
        loop = Loop(
            batch_size=gait.batch_size,
            uneven=gait.uneven,
            drop_last=gait.drop_last,
            epochs=options.epochs,
            start=options.start,
            limit=options.limit,
            known_from=max(self.known_from(gait), first_told(segment, checkpoint)),
            dealing=dealing,
        )
        return structs.replace(checkpoint, loop=loop)

"""`Checkpoint`: a stream's sources, its segment and its progress, as one typed value."""

import itertools
from typing import Annotated, Any, Literal

from msgspec import Meta

from ultar_dataloader.checkpoint.packed import COUNT_MAX, packed, unpacked
from ultar_dataloader.checkpoint.state import Detail, Stated, damaged
from ultar_dataloader.order.plans import PlanKind
from ultar_dataloader.order.steps import Cursor, Uneven
from ultar_dataloader.recipes.edition import Count, Edition
from ultar_dataloader.util.arguments import POSITION_MAX

Signed = Annotated[int, Meta(ge=-POSITION_MAX, le=POSITION_MAX)]
Width = Annotated[int, Meta(ge=1, le=2**31)]

_WEIGHT_SUM_MAX = 2**31


class Shape(Detail, frozen=True):
    """What a source's order depends on, besides its rows and the stream's own terms."""

    blocks: tuple[Width, Width] | None = None
    """The lanes, and the rows of a run."""
    weights: str | None = None
    """A hash of those for its rows."""
    epoch_rows: Count | None = None
    """With weights, the length of an epoch."""


class StoredPlaces(Detail, frozen=True):
    listed: str = ""
    tail: tuple[Count, Count] = (0, 0)


class StoredLeftover(Detail, frozen=True):
    """Places of an earlier order of a source, which end at today's place `stop`."""

    edition: Edition
    places: StoredPlaces
    stop: Signed
    left: StoredPlaces
    """Those that are still to come. After a second change, they could not be told from the rest."""
    shape: Shape = Shape()
    parts: tuple[str, str] | None = None
    """If its windows are cut anew: the tokens that come before `places`, and before `left`."""


class StoredSource(Detail, frozen=True):
    edition: Edition
    name: str | None = None
    number: Count | None = None
    """Which gives it its seed, if that is not its index."""
    shape: Shape = Shape()
    place: Signed = 0
    """At the segment's origin, as is `given_count`."""
    given_count: Count = 0
    leftovers: tuple[StoredLeftover, ...] = ()


class StoredPlan(Detail, frozen=True):
    kind: PlanKind
    lengths: str
    span_rows: Count
    capacity: float | None = None
    start: Count = 0
    """This and `limit` cut spans short, which changes their groups."""
    limit: Count | None = None
    drops_short: bool = False
    added_count: Signed = 0
    """These two are as `Groups` takes them."""
    keepsake: str | None = None
    """The name of its lengths in the user's cache, for a reader that lacks the plan."""


class StoredCursor(Detail, frozen=True):
    position: Count
    frontier: Count | None = None
    pending: str = ""


class Loop(Detail, frozen=True):
    """How the job makes its steps. It tells which rows each one had, and is no term of a resume."""

    batch_size: Width | None = None
    uneven: Uneven = "pad"
    drop_last: bool = False
    epochs: Count | None = 1
    start: Count = 0
    limit: Count | None = None
    known_from: Count = 0
    """The steps before that position were made in another way."""
    dealing: tuple[Width, StoredCursor, Count] | None = None
    """If workers deal out blocks: their number, where they began, and the steps since."""


class Checkpoint(Stated, frozen=True, kw_only=True):
    shuffle: bool | Literal["blocks"]
    seed: int
    sources: Annotated[tuple[StoredSource, ...], Meta(min_length=1)]
    is_mix: bool = False
    epoch_rows: Count | None = None
    plan: StoredPlan | None = None
    commits: dict[str, Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]] = {}  # noqa: RUF012
    """Of each branch of the Hub. A job goes on with the data that it began on."""
    phases: tuple[tuple[Count, tuple[Count, ...]], ...] = ((0, (1,)),)
    """The sources' weights from some positions on. The first is the segment's origin."""
    epoch_start: Signed | None = None
    """The position at which the epoch began, if it had another length then."""
    frontier: Count | None = None
    """None if it is `position`. With a plan, None means that the state does not tell it."""
    pending: str = ""
    keeps_uneven: bool = False
    """Whether ranks may have had different numbers of steps."""
    loop: Loop | None = None
    """Versions 1 and 2 do not tell it."""
    ranks: tuple[StoredCursor, ...] = ()
    """In a merged state, where each rank stands. The rest is that of the one furthest behind."""

    def __post_init__(self) -> None:
        starts = [start for start, _ in self.phases]
        if not starts or starts[0] > self.position or starts != sorted(starts):
            raise ValueError("its phases are out of order")
        for _, weights in self.phases:
            if len(weights) != len(self.sources) or not 0 < sum(weights) <= _WEIGHT_SUM_MAX:
                raise ValueError("its weights are not for its sources")
        if not self.is_mix and len(self.sources) > 1:
            raise ValueError("only a mix has several sources")
        for source in self.sources:
            if any(a.stop > b.stop for a, b in itertools.pairwise(source.leftovers)):
                raise ValueError("its leftovers are out of order")

    @property
    def kind(self) -> str:
        return "mix" if self.is_mix else "stream"

    def cursor(self, stored: "StoredCursor | Checkpoint") -> Cursor:
        position, frontier = stored.position, stored.frontier or stored.position
        pending: Any = unpacked(stored.pending, "pending") if stored.pending else ()
        least = max(self.phases[0][0], frontier - COUNT_MAX)
        if len(pending) and not least <= pending.min() <= pending.max() < frontier:
            raise damaged("pending")
        if position > frontier or (not self.plan and position + len(pending) != frontier):
            raise damaged("position")
        return Cursor(position, frontier, pending)


def cursor_fields(cursor: Cursor, *, has_plan: bool) -> dict[str, Any]:
    frontier = cursor.frontier if has_plan or cursor.frontier != cursor.position else None
    return {"position": cursor.position, "frontier": frontier, "pending": packed(cursor.pending)}

"""`Mix`: a stream that blends several datasets."""

from collections.abc import Mapping
from typing import Any, Unpack

from ultar_dataloader.order.schedule import Schedule, Weights
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.stream.description import Description
from ultar_dataloader.stream.options import StreamArguments
from ultar_dataloader.stream.ranks import Authority
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.views.reader import RowReader


def mix_of(
    named: Mapping[Any, "Recipe | Mix"],
    weights: Weights | None,
    schedule: Mapping[int, Weights] | None,
    arguments: Any,
    weigher: Any,
    by: str,
) -> "Mix":
    """The datasets of a mix within become sources of this one, and share its weight."""
    recipes: dict[Any, Recipe] = {}
    inner: dict[Any, tuple[int, ...]] = {}
    for name, source in named.items():
        own, inner[name] = (
            source._as_sources(name) if isinstance(source, Mix) else ({name: source}, (1,))
        )
        recipes |= own
    if len(recipes) != sum(map(len, inner.values())):
        raise ValueError("two datasets of the mix would have one name; rename one")
    return Mix(recipes, Schedule.parse(inner, weights, schedule, by), arguments, weigher)


class Mix(Stream):
    """What `mix` returns. An epoch has `epoch_rows` or else `limit` positions.

    With neither, the mix is endless, and `set_epoch` goes on from where it stands.
    """

    def __init__(
        self,
        recipes: Mapping[Any, Recipe],
        schedule: Schedule,
        given: StreamArguments,
        weigher: Any,
    ) -> None:
        """`weigher` turns what `weights=` takes into what an arrangement does."""
        if given.get("epochs") is not None and not given.get("epoch_rows"):
            raise TypeError("a mix has no epochs, as each dataset has its own; give it epoch_rows")
        arguments: Any = {"shuffle": True, **given, "weights": weigher(given.get("weights"))}
        reader = RowReader([x.view for x in recipes.values()], labels=list(recipes))
        super().__init__(Description.of(recipes, reader, arguments, schedule), arguments)
        # A process group cannot be pickled, and has served once the rank is known.
        self._arguments = {name: x for name, x in given.items() if name != "group"}
        self._weigher, self._recipes = weigher, recipes
        if self._progress.rank.authority == Authority.ARGUMENTS:
            self._arguments |= {"rank": self.rank, "world_size": self.world_size}

    def stream(self, **arguments: Unpack[StreamArguments]) -> "Mix":
        """Return the same blend from its start, with these arguments changed.

        Here, `weights` are for rows, as in `Dataset.stream`: those of all datasets, in their order.
        """
        kept: Any = dict(self._arguments)
        if arguments.keys() & {"rank", "world_size", "group"}:
            kept |= {"rank": None, "world_size": None}
        arrangement = self._progress.description.arrangement
        assert arrangement.schedule
        return Mix(self._recipes, arrangement.schedule, kept | arguments, self._weigher)

    def places(self) -> list[int]:
        """How many rows each dataset has given so far, on all ranks together."""
        blend, cursor = self._progress.segment.blend, self._progress.cursor()
        counts = blend.turns.counts(cursor.frontier)
        if len(cursor.pending):
            counts = [count - len(pending) for pending, count in blend.turns.counts_at(cursor)]
        return [x.given_count + count for x, count in zip(blend.strands, counts, strict=True)]

    def stats(self) -> dict[str, Any]:
        """What `Stream.stats` counts, and in `sources` each dataset's `rows` and `epochs`."""
        pairs = zip(self._progress.description.arrangement.sources, self.places(), strict=True)
        sources = {
            x.name: {"rows": count, "epochs": count / max(1, x.order.permutation.row_count)}
            for x, count in pairs
        }
        return super().stats() | {"sources": sources}

    def _as_sources(self, name: Any) -> tuple[dict[Any, Recipe], tuple[int, ...]]:
        arrangement = self._progress.description.arrangement
        own = self._arguments.keys() - {"rank", "world_size"}
        own |= {"by"} if arrangement.schedule and arrangement.schedule.is_by_length else set()
        if own or len(arrangement.phases) > 1:
            option = min(own, default="schedule")
            raise ValueError(
                f"a mix within a mix has only weights; give {option}= to the outer one"
            )
        return {f"{name}/{x.name}": x.recipe for x in arrangement.sources}, arrangement.phases[0][1]

"""`Description`: all that a stream was given. It never changes, and can be pickled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ultar_dataloader.decode import fields
from ultar_dataloader.order.arrangement import Arrangement
from ultar_dataloader.order.blend import Blend
from ultar_dataloader.order.schedule import Schedule
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.stream.options import Options, StreamArguments, Transform, parse
from ultar_dataloader.views.reader import RowReader


@dataclass(frozen=True)
class Description:
    arrangement: Arrangement
    options: Options
    reader: RowReader
    """That of today's rows."""

    def __post_init__(self) -> None:
        options = self.options
        has_batches = options.batch_size or self.arrangement.options.plan
        if not has_batches and (options.drop_last or options.columns):
            raise ValueError(f"{'drop_last' if options.drop_last else 'columns'} needs batch_size")
        if options.uneven == "keep" and options.on_error == "replace":
            raise ValueError(
                'uneven="keep" gives each row once, but on_error="replace" gives another row twice '
                'for each bad one; give on_error="skip", or uneven="mask" to have repeats marked'
            )

    @classmethod
    def of(
        cls,
        recipes: Mapping[Any, Recipe],
        reader: RowReader,
        arguments: StreamArguments,
        schedule: Schedule | None = None,
    ) -> Self:
        order, options = parse(arguments)
        fields.check(arguments.get("decode"), reader.views)
        weights = arguments.get("weights")
        if order.plan and order.plan.by_field:
            from ultar_dataloader.order.lengths import measured  # It imports numpy.

            plan, recipes, weights = measured(order.plan.by_field, recipes, weights)
            order = replace(order, plan=plan)
            reader = reader.of_views([x.view for x in recipes.values()], reader.labels)
        return cls(Arrangement.of(order, recipes, schedule, weights), options, reader)

    def with_options(self, transform: Transform | None = None, **changes: Any) -> Self:
        """`transform` is applied after its own."""
        own = self.options.transform
        changes["transform"] = _Chain(own, transform) if own and transform else own or transform
        return replace(self, options=replace(self.options, **changes))

    def at_commits(self, commits: Mapping[str, str]) -> Self:
        if (arrangement := self.arrangement.at_commits(commits)) is self.arrangement:
            return self
        views = [source.recipe.view for source in arrangement.sources]
        reader = self.reader.of_views(views, self.reader.labels)
        return replace(self, arrangement=arrangement, reader=reader)

    def reader_of(self, blend: Blend) -> RowReader:
        """One that has all the blend's rows."""
        if not blend.earlier_views:
            return self.reader
        (indexes, views, _), labels = zip(*blend.earlier_views, strict=True), self.reader.labels
        labels = labels and [*labels, *(labels[i] for i in indexes)]
        return self.reader.of_views([*self.reader.views, *views], labels)


@dataclass(frozen=True)
class _Chain:
    """Two transforms, one after the other. Unlike a closure, it can be pickled."""

    first: Transform
    second: Transform

    def __call__(self, sample: dict[str, Any]) -> Any:
        return self.second(self.first(sample))

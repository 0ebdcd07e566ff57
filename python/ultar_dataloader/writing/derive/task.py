"""`Task`: calls the function of `derive` on the rows of some source shards, in any process."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

from ultar_dataloader.errors import PackError
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.views.view import View
from ultar_dataloader.writing import names
from ultar_dataloader.writing.derive.addition import Addition, Sample
from ultar_dataloader.writing.derive.side_folder import SideFolder

Function = Callable[[list[Sample]], Any]


class Task(NamedTuple):
    view: View
    """The rows to compute, for one addition after the other."""
    folder: SideFolder
    additions: Sequence[Addition]

    def run(
        self, function: Function, batch_size: int, advance: Callable[[int], object] = int
    ) -> int:
        """Return how many rows it has computed."""
        with stream_of_rows(self.view, range(self.view.row_count)) as stream:
            samples = iter(stream)
            for addition in self.additions:
                own = itertools.islice(samples, len(addition.rows))
                results = _results(own, function, batch_size, advance)
                addition.write(self.folder, results, self.view.base.io)
        return self.view.row_count


def _results(
    samples: Iterator[Sample], function: Function, batch_size: int, advance: Callable[[int], object]
) -> Iterator[Sample | None]:
    while batch := list(itertools.islice(samples, batch_size)):
        # The function may change the samples.
        keys = [sample["__key__"] for sample in batch]
        place = f"the batch from {keys[0]!r} in {batch[0]['__url__']!r}"
        try:
            results = _rows_of(function(batch), len(keys))
        except Exception as error:
            error.add_note(f"It was {place}. The finished shards are kept.")
            raise
        yield from map(_sample_of, keys, results)
        advance(len(keys))


def _rows_of(given: Any, count: int) -> list[Any]:
    if isinstance(given, Mapping):
        columns = {name: x for name, x in given.items() if x is not None}
        for name, column in columns.items():
            if (
                isinstance(column, str | bytes)
                or not isinstance(column, Sized)
                or len(column) != count
            ):
                raise PackError(f"the function gave no list of {count} results as {name!r}")
        return [{name: column[i] for name, column in columns.items()} for i in range(count)]
    if not hasattr(given, "__iter__"):
        raise PackError(f"the function gave {type(given).__name__}; give a list of dicts")
    results = list(given)
    if len(results) != count:
        raise PackError(
            f"the function gave {len(results)} results for {count} samples; give None for a "
            "sample that gets no fields"
        )
    return results


def _sample_of(key: str, result: Any) -> Sample | None:
    if result is None:
        return None
    if not isinstance(result, Mapping):
        raise PackError(
            f"the function gave {type(result).__name__} for {key!r}; give a dict of fields"
        )
    if result.get("__key__", key) != key:
        raise PackError(
            f"the function gave {result['__key__']!r} in the place of {key!r}; keep the order"
        )
    fields = {k: v for k, v in result.items() if v is not None and k not in names.SET_BY_READERS}
    return {"__key__": key, **fields} if fields else None

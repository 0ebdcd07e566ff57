"""`Task`: calls the function of `derive` on the rows of one source shard, in any process."""

import heapq
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import msgspec
import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.views.view import View
from ultar_dataloader.writing import names
from ultar_dataloader.writing.derive.side_folder import Note, SideFolder, bounds_of, rows_in
from ultar_dataloader.writing.members import members_of
from ultar_dataloader.writing.tar import NewMember

Sample = dict[str, Any]
Function = Callable[[list[Sample]], Any]


class Task:
    """`view` has the rows to compute. Those of `note` are in the side shard, and stay."""

    def __init__(self, view: View, folder: SideFolder, name: str, note: Note) -> None:
        self.view = view
        self._folder = folder
        self._name = name
        self._note = note

    def run(
        self, function: Function, batch_size: int, advance: Callable[[int], object] = int
    ) -> int:
        """Return how many rows it has computed."""
        note, rows = self._note, np.asarray(self.view.base_rows)
        # The folder rule can carry any key together with any field.
        key_rule = "first-dot" if self.view.base.key_rule(0) == "first-dot" else "folder"
        results = zip(rows.tolist(), self._results(function, batch_size, advance), strict=True)
        written: list[int] = []

        def samples() -> Iterator[list[NewMember]]:
            for row, sample in heapq.merge(results, self._kept(), key=operator.itemgetter(0)):
                if sample:
                    written.append(row)
                    yield members_of(sample, key_rule)[1]

        facts = self._folder.write(self._name, samples(), key_rule)
        if facts[1] != len(written):
            raise PackError(
                f"{self.view.base.label(0)!r} has neighbouring rows with one key, and their new "
                "fields would merge; give all of them the same fields"
            )
        note = msgspec.structs.replace(
            note,
            computed=bounds_of(np.union1d(rows_in(note.computed), rows)),
            written=bounds_of(np.array(written, np.int64)),
            facts=tuple(facts),
        )
        self._folder.put_note(self._name, note)
        return len(rows)

    def _kept(self) -> Iterator[tuple[int, Sample | None]]:
        if not self._note.written:
            return
        shards = Shards.of([self._folder.shard(self._name, self._note)])
        inputs = Inputs([], None, self._folder.storage.narrowed([]))
        view = View.of(ShardSet(shards, fields=None, io=self.view.base.io, inputs=inputs))
        with stream_of_rows(view, range(view.row_count)) as stream:
            yield from zip(rows_in(self._note.written).tolist(), stream, strict=True)

    def _results(
        self, function: Function, batch_size: int, advance: Callable[[int], object]
    ) -> Iterator[Sample | None]:
        with stream_of_rows(self.view, range(self.view.row_count)) as stream:
            samples = iter(stream)
            while batch := list(itertools.islice(samples, batch_size)):
                # The function may change the samples.
                keys = [sample["__key__"] for sample in batch]
                place = f"the batch from {keys[0]!r} in {self.view.base.label(0)!r}"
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

"""`Addition`: a side shard that is to be written, and those that it takes the place of."""

import heapq
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.errors import PackError
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.views.view import Numbers, View
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.derive.note import FORMAT, Note, Source, bounds_of, rows_in
from ultar_dataloader.writing.derive.side_folder import SideFolder, SideShard
from ultar_dataloader.writing.members import members_of
from ultar_dataloader.writing.tar import TarWriter

Sample = dict[str, Any]


class Kept(NamedTuple):
    """Results that are copied from an earlier side shard."""

    shard: SideShard
    rows: Numbers
    new_rows: Numbers
    """The same in today's source shard."""
    hashes: Numbers

    def samples(self, folder: SideFolder, io: Backend) -> Iterator[tuple[int, Sample | None]]:
        assert self.shard.note
        written = rows_in(self.shard.note.written)
        if len(places := np.flatnonzero(np.isin(written, self.rows))):
            view = View.of(folder.shard_set([self.shard], io)).subset(places)
            rows = self.new_rows[self.rows.searchsorted(written[places])]
            with stream_of_rows(view, range(view.row_count)) as stream:
                yield from zip(rows.tolist(), stream, strict=True)


class Addition(NamedTuple):
    shard: SideShard
    function: Fingerprint
    source: Source
    key_rule: str
    rows: Numbers
    """Those that are computed for it."""
    hashes: Numbers
    kept: Sequence[Kept]
    outdated: Sequence[SideShard]

    def write(self, folder: SideFolder, results: Iterable[Sample | None], io: Backend) -> None:
        """`results` has one for each of `rows`."""
        parts = [zip(self.rows.tolist(), results, strict=True)]
        samples = heapq.merge(
            *parts, *(x.samples(folder, io) for x in self.kept), key=operator.itemgetter(0)
        )
        written: list[int] = []
        last: Sample = {}
        with folder.draft(self.shard.family) as draft:
            tar = TarWriter(draft)
            for row, sample in samples:
                if sample:
                    _require_apart(last, last := sample)
                    tar.add(members_of(sample, self.key_rule)[1])
                    written.append(row)
            note = self._note(np.array(written, "i8"))
            tar.add([note.as_member()])
            tar.finish()
            folder.publish(draft, self.shard._replace(note=note))
        for shard in self.outdated:
            folder.remove(shard)

    def _note(self, written: Numbers) -> Note:
        rows = np.concatenate([self.rows, *(x.new_rows for x in self.kept)])
        hashes = np.concatenate([self.hashes, *(x.hashes for x in self.kept)])
        order = rows.argsort(kind="stable")
        return Note(
            FORMAT,
            function=self.function,
            source=self.source,
            computed=bounds_of(rows[order]),
            written=bounds_of(written),
            inputs=hashes[order].tobytes() if hashes.any() else b"",
            key_rule=self.key_rule,
        )


def _require_apart(first: Sample, second: Sample) -> None:
    """Under one key, a reader starts a new row only where a field comes again."""
    if first.get("__key__") == second["__key__"]:
        field = next(name for name in second if not name.startswith("__"))
        if field not in first:
            raise PackError(
                f"neighbouring rows have the key {second['__key__']!r}, and their new fields "
                "would merge; give all of them the same fields"
            )

"""`Links`: the members that the cells of a column name. They are kept in the user's cache."""

import ast
import itertools
import json
import zlib
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.errors import TableError
from ultar_dataloader.recipes.matching.member_names import MISSING, MemberNames
from ultar_dataloader.util.cache import computed_once
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.views.columns import ColumnBuilder
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.lazy_rows import LazyRows
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import Numbers, View

_VERSION = 1
_CHUNK_ROWS = 2**18
_ALIGNMENT = 8
_ARRAY_COUNT = 5
"""The first fields of `Links`."""


class Links(NamedTuple):
    """An *item* is one name in a cell. Those of all rows stand in one line."""

    rows: Numbers
    """For each item, its row of the other view; negative if there is none."""
    fields: Numbers
    """For each item, its place in `field_names`."""
    starts: Numbers
    """Each row's first item, and then the count of all. Without lists it is empty, and each row
    has one item."""
    is_list: Numbers
    """For each row; empty without lists."""
    kept: Numbers
    """The rows whose members are all there, unless `lost_count` is 0."""
    field_names: list[str]
    slots: list[tuple[int, int]]
    """The pairs of a position in a list and a field that occur."""
    lost_count: int
    missing_count: int
    """Of the lost rows, those that name something unknown, and not just something deleted."""
    missing: tuple[int, str, str | None] | None
    """The first such row, its name, and a name that the other view does have."""


class SlotRows(LazyRows):
    """For each row, that of the other view that has its item at one position, in one field."""

    def __init__(self, links: Links, position: int, field: int) -> None:
        self._links, self._position, self._field = links, position, field

    def __len__(self) -> int:
        return len(self._links.is_list) or len(self._links.rows)

    def _at(self, places: Numbers) -> Numbers:
        links, items, has_item = self._links, places, np.ones(len(places), bool)
        if len(links.starts):
            items = links.starts[places].astype("i8") + self._position
            has_item = items < links.starts[places + 1]
            items = items * has_item
        rows = links.rows[items]
        return np.where(has_item & (rows >= 0) & (links.fields[items] == self._field), rows, -1)


def links_of(left: View, column: str, right: View, wanted: list[str]) -> Links:
    """`column` may be `__key__`. One of many ranks computes them, and all map the same file."""
    left = left.narrowed((column,))
    sides = [
        (
            view.layout_identity,
            [(x.fields, x.renames, x.payload_identity, x.table_digest) for x, _ in view.parts],
        )
        for view in (left, right)
    ]
    deleted = sorted(past.deleted_keys()) if (past := right.base.past) else []
    return computed_once(
        b"attachments",
        (_VERSION, sides, column, wanted, deleted),
        lambda: _encoded(_computed(left, column, MemberNames(right, wanted, deleted))),
        _decoded,
        is_mapped=True,
    )


def row_error(view: View, number: int, cause: str, remedy: str, before: str = "") -> TableError:
    base = view.parts[view.base_index].subset(np.array([number]))
    key, label = Distinct(base).key(0), view.base.label(view.base.shard_of(base.row_at(0)))
    return TableError._about(label, f"{before}the row with the key {key!r} {cause}", remedy)


def _computed(left: View, column: str, members: MemberNames) -> Links:
    empty = np.empty(0, "i4")
    chunks: list[tuple[Numbers, ...]] = [(empty, empty, empty, empty > 0, empty > 0)]
    missing, missing_count, done = None, 0, 0
    slots: set[tuple[int, int]] = set()
    with progress("attaching", left.row_count) as advance:
        for cells in _cells(left, column):
            names, counts, is_list = _names(cells, left, done)
            rows, fields = members.find(names)
            owners = np.repeat(np.arange(len(cells)), counts)
            positions = np.arange(len(names)) - (counts.cumsum() - counts)[owners]
            codes = np.unique((positions << 32 | fields)[rows >= 0]).tolist()
            slots.update(divmod(code, 2**32) for code in codes)
            unknown = np.flatnonzero(rows == MISSING)
            missing_count += len(np.unique(owners[unknown]))
            if len(unknown) and not missing:
                name, example = names[unknown[0]], members.example()
                row = done + int(owners[unknown[0]])
                missing = row, text_of(name), None if example is None else text_of(example)
            is_kept = np.ones(len(cells), bool)
            is_kept[owners[rows < 0]] = False
            chunks.append((_small(rows), fields, _small(counts), is_list, is_kept))
            done += len(cells)
            advance(len(cells))
    rows, fields, counts, is_list, is_kept = map(np.concatenate, zip(*chunks, strict=True))
    if is_list.any():
        starts = np.append(0, counts.cumsum())
    else:
        rows, fields = _spread(rows, counts, MISSING), _spread(fields, counts, 0)
        starts, is_list = empty, is_list[:0]
    lost_count = int((~is_kept).sum())
    return Links(
        rows,
        fields.astype(np.min_scalar_type(len(members.fields))),
        _small(starts),
        is_list,
        _small(np.flatnonzero(is_kept) if lost_count else empty),
        list(members.fields),
        sorted(slots),
        lost_count,
        missing_count,
        missing,
    )


def _cells(view: View, column: str) -> Iterator[list[bytes]]:
    """An absent one is empty."""
    if column == "__key__":
        own = Distinct(view.parts[view.base_index])
        keys = (key for listing in own.listings(keys=True) for key in listing.keys)
        every = own.spread(np.fromiter(keys, object, len(own.rows)))
        yield from (every[x : x + _CHUNK_ROWS].tolist() for x in range(0, len(every), _CHUNK_ROWS))
        return
    reader = RowReader([view])
    loader = reader.borrow()
    try:
        for start in range(0, view.row_count, _CHUNK_ROWS):
            numbers = np.arange(start, min(start + _CHUNK_ROWS, view.row_count), dtype="u8")
            reader.push(loader, array("Q", numbers.tobytes()))
            builder = ColumnBuilder(len(numbers))
            while len(builder) < len(numbers):
                loader.advance()
                builder.gather(loader.rows)
                if loader.rows.index < loader.row_count and (failure := loader.failure()):
                    raise failure[0]
            if (found := builder.finish(reader.describe).get(column)) is None:
                yield [b""] * len(numbers)
            else:
                data = bytes(found.data)
                yield [data[x:y] for x, y in itertools.pairwise(found.offsets)]
    finally:
        loader.close()


def _names(cells: list[bytes], view: View, first_row: int) -> tuple[list[bytes], Numbers, Numbers]:
    """All names, how many each cell has, and whether it is a list."""
    if b"[" not in b"".join(cells):
        counts = np.fromiter(map(bool, cells), "i8", len(cells))
        return list(filter(None, cells)), counts, np.zeros(len(cells), bool)
    lists = list(map(_list_in, cells))
    names: list[bytes] = []
    for i, (cell, items) in enumerate(zip(cells, lists, strict=True)):
        if items is None:
            names += [cell] if cell else []
        elif all(type(x) in (str, int) for x in items):
            names += [str(x).encode(errors="surrogatepass") for x in items]
        else:
            cause = f"has the list {quoted(cell)}, in which not everything is a name"
            raise row_error(view, first_row + i, cause, "mend or remove that row")
    sizes = [bool(cell) if x is None else len(x) for cell, x in zip(cells, lists, strict=True)]
    return names, np.array(sizes, "i8"), np.array([x is not None for x in lists])


def _list_in(cell: bytes) -> list[Any] | None:
    """As JSON has it, or as pandas writes one into a CSV file. Anything else is one name."""
    if cell[:1] == b"[" and cell[-1:] == b"]":
        for parse in (json.loads, ast.literal_eval):
            try:
                if isinstance(found := parse(cell.decode()), list):
                    return found
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return None


def _spread(values: Numbers, counts: Numbers, blank: int) -> Numbers:
    found = np.full(len(counts), blank, values.dtype)
    found[counts > 0] = values
    return found


def _small(numbers: Numbers) -> Numbers:
    return numbers.astype("i4" if numbers.max(initial=0) < 2**31 else "i8")


def _encoded(links: Links) -> bytes:
    """A checksum of the rest, the size of a head in JSON, that head, and the arrays."""
    arrays: Any = links[:_ARRAY_COUNT]
    head = json.dumps([[(x.dtype.str, len(x)) for x in arrays], *links[_ARRAY_COUNT:]]).encode()
    pieces = [len(head).to_bytes(8, "little"), head, *(x.tobytes() for x in arrays)]
    body = b"".join(y for x in pieces for y in (x, bytes(-len(x) % _ALIGNMENT)))
    return zlib.crc32(body).to_bytes(8, "little") + body


def _decoded(content: bytes) -> Links:
    data = memoryview(content)
    if len(data) < 16 or int.from_bytes(data[:8], "little") != zlib.crc32(data[8:]):
        raise ValueError
    offset = 16 + int.from_bytes(data[8:16], "little")
    shapes, *others = json.loads(bytes(data[16:offset]))
    arrays: list[Any] = []
    for dtype, count in shapes:
        offset += -offset % _ALIGNMENT
        arrays.append(np.frombuffer(data, dtype, count, offset))
        offset += arrays[-1].nbytes
    return Links._make([*arrays, *others])

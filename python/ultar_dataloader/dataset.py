"""`Dataset`: the samples of tar shards, by number and by key."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, SupportsIndex, Unpack, overload

from ultar_dataloader._core import KEY_RULES, KeyRule
from ultar_dataloader.keys.key_index import KeyIndex
from ultar_dataloader.keys.lookup import Key, Lookup, ShardName
from ultar_dataloader.order.schedule import Weights
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.recipes.whole import Whole
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.settings import CacheArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.store.dataset_opening import DatasetOpening, open_view
from ultar_dataloader.stream.description import Description
from ultar_dataloader.stream.mix import Mix, mix_of
from ultar_dataloader.stream.options import MixArguments, StreamArguments
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.util.arguments import Backend, PathLike, Paths, choice, whole
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views.fields import (
    NOT_FIELDS,
    alternatives,
    names_of,
    new_names,
    require_fields,
    texts_of,
)
from ultar_dataloader.views.member_files import MemberFiles
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.spans import Spans
from ultar_dataloader.views.view import SlicedView, View

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import NDArray

Sample = dict[str, Any]
Derivation = Callable[[list[Sample]], Any]


class Dataset:
    """The rows of some shards, numbered through them.

    A sample is WebDataset's dict: `__key__`, `__url__`, and the bytes of each field under its name
    in lower case. A dataset can be used by many threads, be pickled, and survives a fork.

    Args:
        paths: A shard, a folder, a pattern or a list of those, as paths or URLs. Or a text file
            that lists shards, one a line.
        version: A number or a tag, in a folder or a store. Without it, the shards are read as they
            stand, with the latest deletions and overlays; a store is read at its latest version.
            With 0, no history is looked for, so deleted rows are read, and no corrections.
        fields: The only fields to read. One that a row lacks is absent from its sample, and one
            that all lack is an error at the first read; `"jpg;png"` needs only either. A dict
            such as `{"image": "jpg;png"}` gives the first of those that a row has, by that name.
        key_rule: Where a member's key ends: `"first-dot"`, `"last-dot"` or `"folder"`. By default
            it is the rule of the indexes, and `"first-dot"` for new ones.
        index_dir: Where the indexes are, if not beside the shards: `ultar-index`'s `--out-dir`.
        build_index: Build missing indexes: once, however many processes ask, and in the user's
            cache folder if the shards' own is read-only.
        skip_damaged: Leave out shards that cannot be indexed, with a warning.
        io: `"uring"` or `"threads"`; `"auto"` takes io_uring where it can run.
        storage_options: For URLs: a login and the like, such as `endpoint` and `access_key_id`.
        max_requests_per_second: For each host, and for all processes of this machine together.
        cache_dir, cache_size: Keep fetched members there, up to that size; by default `"10GB"`.
    """

    unmatched: dict[str, int] | None = None
    """For what `join` returns: how many rows on the `left` and on the `right` found no partner.
    For `attach`: how many on the `left` named nothing, and how many named something `deleted`."""

    _wanted: tuple[str, ...] = ()
    """What `fields=` has named. It is checked late, as a join or a mix may yet bring some of it."""

    def __init__(
        self,
        paths: Paths,
        *,
        version: int | str | None = None,
        fields: str | Iterable[str] | Mapping[str, str] | None = None,
        key_rule: KeyRule | None = None,
        index_dir: "PathLike | None" = None,
        build_index: bool = True,
        skip_damaged: bool = False,
        io: Backend = "auto",
        **remote: Unpack[CacheArguments],
    ) -> None:
        renames: dict[str, str] = {}
        if isinstance(fields, Mapping):
            renames = new_names((text, name) for name, text in fields.items())
        self._wanted = texts_of(() if fields is None else fields)
        names = None if fields is None else names_of(renames or self._wanted)
        inputs = Inputs.of(paths, index_dir, Storage(**remote))
        if key_rule is not None:
            inputs = dataclasses.replace(inputs, key_rule=choice("key_rule", key_rule, KEY_RULES))
        is_number = not (version is None or isinstance(version, str))
        number = whole("version", version) if is_number else version
        view = open_view(
            inputs, number, fields=names, io=io, build=build_index, skip_damaged=skip_damaged
        )
        opening = DatasetOpening(
            inputs=inputs,
            version=None if number is None else view.base.version or 0,
            fields=names,
            renames=renames,
            io=io,
            build=build_index,
            skip_damaged=skip_damaged,
        )
        self._adopt(Whole(opening.finish(view), opening), KeyIndex(view.base))

    @classmethod
    def from_table(
        cls,
        table: Any,
        key: str | None = None,
        *,
        fields: str | Iterable[str] | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        io: Backend = "auto",
        **remote: Unpack[CacheArguments],
    ) -> "Dataset":
        """Return a dataset with a sample for each row of a table. Its values become bytes.

        Args:
            table: Parquet, Arrow, CSV or JSON files, by path, URL, folder, pattern or list; or a
                data frame.
            key: The column that has the keys. Without it, they are the rows' numbers from 0.
            fields: The only columns to read.
            encoding, separator: Of a text table, as for `join`.
            io, remote: As for `Dataset`.
        """
        from ultar_dataloader import tables
        from ultar_dataloader.tables import cells

        texts, first_row = None if fields is None else texts_of(fields), None if key else 0
        options = cells.TableOptions(
            key, texts, encoding, separator, is_joined=False, first_row=first_row
        )
        if tables.is_in_memory(table):
            own = cells.shard_set_of_frame(table, options, io=io)
        else:
            own = cells.shard_set_of_tables(
                Inputs.of(table, None, Storage(**remote)), options, io=io
            )
        dataset = cls.__new__(cls)
        dataset._adopt(Whole(View.of(own)), KeyIndex(own))
        return dataset

    @property
    def version(self) -> int | None:
        """The version that these rows are of; None if the shards are not those of the latest."""
        return self._view.base.version

    @property
    def shards(self) -> list[str]:
        """The shards' paths, in the order of their rows."""
        return list(map(self._view.base.label, range(len(self._view.base.shards.paths))))

    @property
    def identity(self) -> str:
        """A hash of all rows' headers and the starts of their payloads, wherever they lie."""
        payloads = [each.encode() for each in self._view.payload_identities if each]
        rows = self._view.identity
        return short_hash(rows.encode(), *payloads) if payloads else rows

    def __len__(self) -> int:
        return self._view.row_count

    def __repr__(self) -> str:
        # Grain refuses a checkpoint whose source had another repr, so it must follow the rows.
        shard_count = len(self._view.base.shards.paths)
        return f"<Dataset {self.identity} of {len(self)} rows in {shard_count} shards>"

    @overload
    def __getitem__(self, which: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, which: slice) -> list[Sample]: ...
    def __getitem__(self, which: SupportsIndex | slice) -> Sample | list[Sample]:
        if isinstance(which, slice):
            return self.take(range(len(self))[which])
        return self._reader.take([self._row_number(which)])[0]

    def __contains__(self, item: object) -> bool:
        """Whether a row has this key; for a dict, whether it is one of the samples."""
        if isinstance(item, str | bytes):
            return self._keys().has(item)
        if isinstance(item, Mapping):
            return any(sample == item for sample in self)
        raise TypeError(f"a key is text, such as '000123', not {item!r}")

    def take(self, row_numbers: Iterable[SupportsIndex]) -> list[Sample]:
        """Return those rows, in that order. They are read together, and neighbours in one read."""
        numbers = [self._row_number(number) for number in row_numbers]
        ascending = sorted(range(len(numbers)), key=numbers.__getitem__)
        samples = self._reader.take([numbers[i] for i in ascending])
        by_position = dict(zip(ascending, samples, strict=True))
        return [by_position[i] for i in range(len(numbers))]

    def index_of(self, key: Key, *, shard: "ShardName | None" = None) -> int:
        """Return the number of the row with this key. It needs the key index: `--keys`.

        An absent key raises `KeyError`, and one that several rows have `AmbiguousKeyError`. Then
        `shard` chooses: by its path, the end of its path, or its place in `shards`.
        """
        return (self._keys() if self._unchecked.has_slices else self._lookup).index_of(key, shard)

    def get(self, key: Key, *, shard: "ShardName | None" = None) -> Sample:
        """Return the sample with this key, as `index_of` finds it."""
        return self._reader.take([self._keys().index_of(key, shard)])[0]

    def get_many(self, keys: Iterable[Key], *, shard: "ShardName | None" = None) -> list[Sample]:
        """Return the samples with these keys, in that order. They are found and read together."""
        return self.take(self._keys().indexes_of(keys, shard))

    def open(self, row: SupportsIndex, field: str) -> "IO[bytes] | Any":
        """Return a payload as a seekable file, which fetches only the ranges that are read.

        Of alternatives such as `"mp4;webm"`, the first that the row has counts. Of an attached
        list, it is the first item. An attached span comes as an `Excerpt` that has the file.
        """
        number = self._row_number(row)
        for name in alternatives(field):
            if file := self._files.open(number, name):
                spans = Spans(self._view, name)
                return next(spans.excerpts([number], file)) if spans else file
        raise KeyError(f"row {number} has no field {field!r}")

    def metadata(self, query: str) -> "NDArray[Any]":
        """Return each row's value, without reading any shard.

        `query` is one of a `--meta-rule`, a joined table's column, a derived field or `"__key__"`.
        Booleans, integers and floats give arrays of those. Among numbers, a missing value is NaN.
        Anything else gives an array of objects, where a missing value is None.
        """
        from ultar_dataloader.views import metadata  # These import numpy.

        return metadata.column(self._samples(), query)

    def sizes(self, field: str) -> "NDArray[Any]":
        """Return the bytes of each row's payload, or -1 if it has none, without reading any shard.

        Of alternatives such as `"jpg;png"`, the first that a row has counts.
        """
        from ultar_dataloader.views import sizes

        require_fields("sizes()", [self._samples()], texts_of([field]))
        return sizes.sizes(self._view, field)

    def probe(self, field: str, *, exif: bool = True) -> "dict[str, NDArray[Any]]":
        """Return the size, duration and rate of each row's picture, sound or video, from headers.

        The arrays are `width`, `height`, `seconds`, `rate`, `channels` and `frames`. What a payload
        lacks is NaN, as is all of a damaged one. The result is kept in the user's cache.

        Args:
            field: Of alternatives such as `"jpg;png"`, the first that a row has counts.
            exif: As for `decode.Image`: whether pictures count as they are shown.
        """
        from ultar_dataloader.decode.probe import probe

        require_fields("probe()", [self._samples()], texts_of([field]))
        return probe(self._view, field, exif=bool(exif))

    def table(self) -> Any:
        """Return a `pyarrow.Table` with a row for each sample, without reading any shard.

        It has `__key__`, `__url__`, the size of each field as `FIELD_bytes`, and all `metadata`.
        """
        from ultar_dataloader.views import table

        return table.table(self._samples())

    def select(
        self,
        rows: Any = None,
        *,
        keys: Iterable[Key] | None = None,
        having: str | Iterable[str] | None = None,
    ) -> "Dataset":
        """Return some rows as a dataset: by numbers or by `keys`, in that order, or by a mask.

        `rows` may be a function that takes this dataset, and returns the numbers or the mask. Only
        then can a job resume on a later version, as the choice can be made again for the earlier.
        `having` keeps the rows that have all of some fields, where `"jpg;png"` means either.
        """
        from ultar_dataloader.recipes import select

        if sum(given is not None for given in (rows, keys, having)) != 1:
            raise TypeError("select takes either row numbers or a mask, or else keys= or having=")
        if having is not None:
            require_fields("having=", [self._samples()], fields := texts_of(having))
            return self._of(select.Having(self._recipe, fields))
        if keys is not None:
            return self._of(select.Keyed(self._recipe, keys, self._keys()))
        if callable(rows):
            return self._of(select.Select(self._recipe, _of_view(rows), rows(self)))
        return self._of(select.Listed(self._recipe, rows))

    def split(self, fractions: Sequence[float], *, seed: int = 0) -> list["Dataset"]:
        """Return a dataset for each fraction, such as `[0.98, 0.02]` or `[8, 1, 1]`.

        A row's part depends on its key and the seed alone, so it stays there as data is added.
        """
        from ultar_dataloader.recipes.split import split

        return list(map(self._of, split(self._recipe, fractions, seed=seed)))

    def join(
        self,
        other: Any,
        how: Literal["inner", "left"] = "inner",
        *,
        on: str | None = None,
        prefer: Literal["left", "right"] | None = None,
        fields: str | Iterable[str] | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        key: Callable[[str], str | None] | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> "Dataset":
        """Return this dataset with the fields of the rows of `other` that have the same keys.

        Args:
            other: A dataset or its paths; or a table: Parquet, Arrow, CSV or JSON Lines files, by
                path, pattern or list, or a data frame. A table's values become bytes.
            how: `"inner"` leaves out rows without a partner, and `"left"` keeps them.
            on: A table's key column, by default `"key"`. With it, a folder means its tables.
            prefer: The side that wins where both have a field. Without it, that is an error.
            fields: The only fields or columns of `other` to read.
            encoding, separator: Of a text table, if it is not Unicode, or the header does not tell.
            key: Turns each key of `other` into one of this dataset. Without it, a table may have
                keys or the names of members, such as `7.wav`.
            rename: New names for fields of `other`, such as `{"jpg": "target.jpg"}`.
        """
        from ultar_dataloader import tables
        from ultar_dataloader.recipes.join import Join, Terms
        from ultar_dataloader.tables import cells

        texts = texts_of(() if fields is None else fields)
        names = None if fields is None else names_of(texts)
        io, storage = self._view.base.io, self._view.base.storage
        options = cells.TableOptions(
            on=on, fields=None if fields is None else texts, encoding=encoding, separator=separator
        )
        if isinstance(other, Dataset):
            if on not in (None, "key", "__key__"):
                raise ValueError("datasets are joined by their keys; on= is for tables")
            other._samples()
            other._check_fields()
            right = other._recipe
        elif tables.is_in_memory(other):
            right = Whole(View.of(cells.shard_set_of_frame(other, options, io=io)))
        else:
            named = Inputs.of(other, None, storage.narrowed([]))
            shard_set = cells.shard_set_of_files(named, options, io=io)
            right = Whole(
                View.of(shard_set) if shard_set else open_view(named, None, fields=names, io=io)
            )
        self._samples()
        if right.view.base.table_digest is None:
            require_fields("fields=", [right.view], texts)
        narrowed = names if isinstance(other, Dataset) else None
        terms = Terms(how, prefer, key, narrowed, new_names(rename.items()) if rename else None)
        joined = self._of(recipe := Join(self._recipe, right, terms))
        joined.unmatched = recipe.unmatched
        return joined

    def attach(
        self,
        other: "Dataset",
        on: str,
        *,
        field: str | None = None,
        into: str | None = None,
        start: str | None = None,
        seconds: str | None = None,
        missing: Literal["error", "drop"] = "error",
    ) -> "Dataset":
        """Return this dataset with the members of `other` that a column names, in its place.

        A row that names a deleted member is left out.

        Args:
            other: The dataset that has the members.
            on: The column. A name is a member's, or a key, or the end of one of those if only one
                fits; or a longer path that ends in one. A list of names gives a list.
            field: The fields of `other` that count, such as `"jpg;png"`. Keys need it, if their
                rows have several.
            into: A name for the new field. The column then stays as it is.
            start, seconds: Columns with a span of a sound or a video, in seconds. Only that is
                decoded. Without a decoder, the field is a `decode.Excerpt`.
            missing: `"drop"` leaves out the rows with a name that matches nothing.
        """
        from ultar_dataloader.recipes.attach import Attach, Terms

        if not isinstance(other, Dataset):
            raise TypeError(f"attach takes a dataset, such as Dataset('images/'), not {other!r}")
        for each in (self, other):
            each._samples()
        other._check_fields()
        recipe = Attach(
            self._recipe, other._recipe, Terms(on, field, into, start, seconds), missing
        )
        attached = self._of(recipe)
        attached.unmatched = recipe.unmatched
        return attached

    @overload
    def derive(
        self,
        function: Derivation,
        out: PathLike,
        *,
        tag: str | None = None,
        batch_size: int = 64,
        executor: "Executor | None" = None,
        part: None = None,
        **remote: Unpack[CacheArguments],
    ) -> "Dataset": ...
    @overload
    def derive(
        self,
        function: Derivation,
        out: PathLike,
        *,
        tag: str | None = None,
        batch_size: int = 64,
        executor: "Executor | None" = None,
        part: tuple[int, int] | str,
        **remote: Unpack[CacheArguments],
    ) -> "Dataset | None": ...
    def derive(
        self,
        function: Derivation,
        out: PathLike,
        *,
        tag: str | None = None,
        batch_size: int = 64,
        executor: "Executor | None" = None,
        part: tuple[int, int] | str | None = None,
        **remote: Unpack[CacheArguments],
    ) -> "Dataset | None":
        """Compute new fields, keep them in side shards, and return this dataset with them.

        What `out` has already is not computed again, so a run that was killed can be repeated.

        Args:
            function: It takes a list of samples, and gives a dict of fields or `None` for each,
                or one dict of lists. The values are written as `ShardWriter` writes them.
            out: A folder or a URL for this function's results alone.
            tag: Stands for the function's fingerprint, which is otherwise taken from its code and
                the immutable values that it is bound to. Another than the folder's is an error.
            batch_size: The most samples in one call.
            executor: Of `concurrent.futures` or Dask. Each shard is one task.
            part: `(i, n)` computes every nth shard. The result is `None` while some are missing.
            remote: For `out`, as for `Dataset`. By default they are this dataset's.
        """
        from ultar_dataloader.recipes.derived import Derived
        from ultar_dataloader.writing.derive.derivation import derive

        self._check_fields()
        storage = Storage(**remote) if remote else None
        view = derive(
            self._samples(),
            function,
            out,
            storage,
            tag=tag,
            batch_size=batch_size,
            executor=executor,
            part=part,
        )
        return None if view is None else self._of(Derived(view, self._recipe))

    def windows(
        self,
        field: str | Sequence[str],
        *,
        length: int,
        stride: int | None = None,
        dtype: Any = None,
        positions: bool = False,
        tail: Literal["drop", "pad"] = "drop",
    ) -> "Dataset":
        """Return windows over the tokens of all rows, laid end to end. Only their bytes are read.

        A sample has an array for each field, and as `document_starts` a boolean for each token.

        Args:
            field: One of a token pair, or raw numbers, `.npy` arrays or lists in JSON. Or several
                such fields with an item for each token, such as `["tok", "mask"]`.
            length: The tokens in a window.
            stride: From one window's start to the next; by default `length`.
            dtype: Of a token, such as `"uint16"`, if the files do not tell it. It may be a dict.
            positions: Add `position_ids`, which start again in each document, and `cu_seqlens`.
            tail: `"pad"` fills the last tokens up to a window with zeros, and gives each window an
                `attention_mask`. By default they are left out.
        """
        from ultar_dataloader.recipes.windows import Windows
        from ultar_dataloader.views.tokens.tokens import Tokens
        from ultar_dataloader.views.tokens.windows import Grid, WindowView

        require_fields("windows()", [self._samples()], texts_of(field))
        length = whole("length", length, least=1, most=2**31)
        stride = length if stride is None else whole("stride", stride, least=1)
        grid = Grid(length, stride, choice("tail", tail, ("drop", "pad")))
        view = WindowView(Tokens(self._view, field, dtype), grid, has_positions=bool(positions))
        windows = self._of(Windows(view, self._recipe))
        windows._wanted = ()
        return windows

    def documents(self, row: SupportsIndex) -> list[str]:
        """Return the keys of the documents that have tokens in a window, in their order."""
        if not isinstance(self._view, SlicedView):
            raise TypeError("only the rows of what windows() returns are made of documents")
        return self._view.documents(self._row_number(row))

    def stats(self) -> dict[str, int]:
        """Count `requests`, `bytes_fetched`, `bytes_used` and `cache_hits`, which are members.

        They are this process's, for all reads and streams of this dataset. Bytes include tar
        headers and what has been read ahead. `index_requests` counts what it took to find the
        rows: the reads of indexes, and the requests for the sizes of remote shards.
        """
        return self._unchecked.stats()

    def __getitems__(self, row_numbers: Iterable[SupportsIndex]) -> list[Sample]:
        """torch's `DataLoader` reads a whole batch through this."""
        return self.take(row_numbers)

    def _getitems(self, row_numbers: Iterable[SupportsIndex]) -> list[Sample]:
        """Grain's name for the same."""
        return self.take(row_numbers)

    def __iter__(self) -> Iterator[Sample]:
        """Give every row in order, on every rank, reading ahead."""
        return iter(self.stream(rank=0, world_size=1))

    def stream(self, **arguments: Unpack[StreamArguments]) -> Stream:
        """Return this rank's share of the rows, in a fixed order that can be resumed.

        Args:
            shuffle: `False`, `True` for a permutation of all rows, or `"blocks"` to keep runs of
                neighbours together for slow storage.
            seed: With the epoch, it fixes the order. All ranks need the same.
            rank, world_size: By default torch.distributed's, or else RANK and WORLD_SIZE, as they
                are when iteration starts.
            group: The data-parallel process group, if that is not all processes.
            epochs: How many; `None` never ends. The default is 1.
            epoch_rows: Epochs of this many rows over all ranks, which go on through the data.
            start, limit: Skip that many global positions, and stop after that many more.
            uneven: If the rows do not divide by the ranks: `"pad"` (the default) repeats a few,
                `"drop"` leaves a few out, and `"keep"` gives each exactly once. `"mask"` pads, and
                gives each sample a `"__padding__"`, which is true for the repeated ones.
            weights: For each row, how often it comes in an epoch: 2.5 is two or three times. Or a
                function that takes the dataset, and returns those.
            plan: `Bins`, `Padded` or `Buckets`. The stream then gives a list for each group.
            batch_size: Give lists of that many samples, or with a plan, of that many groups.
            drop_last: Leave out batches that are not full.
            columns: Give a batch as a dict: a `Column` for each field of bytes, one array for
                numbers and for arrays of one shape, and a list for anything else.
            pad: With `columns`: fill arrays of one or two axes up with zeros along the last, so
                that they become one. Their lengths come as the field's name with `_lengths`.
            decode: `True` decodes fields by their extensions. A dict has a decoder, any function
                or `True` for some fields, and leaves the others as bytes.
            transform: Applied to each sample, after decoding. It can draw from `rng()`, and raise
                `Skip` to leave the row out.
            seed_globals: Seed `random`, numpy and torch for each row, as `rng()` is.
            threads: Decode and transform on this many threads, ahead of the loop and in order.
            on_error: For a row that cannot be read, decoded or transformed: `"raise"`, `"skip"`,
                or `"replace"` to give another row. `Stream.failures` lists such rows.
            max_errors: How many a pass forgives in one process. The default is 100.
            max_error_rate: In its place, the share of the rows so far that may have failed.
            allow_changes: The default for `load_state_dict`, for a framework that calls it.
            lanes, run_rows: The shape of `"blocks"`; the defaults follow from the dataset.
            budget_bytes: This rank's memory for reading ahead. The default is 256 MiB, or less
                where ranks are short of memory; for long remote runs, as much as they need.
            page_cache: Whether what is read should go into the page cache. By default it does not
                if there is only epoch 0, or the dataset is larger than memory: filling the cache
                costs more CPU than the rest of a read. Shards that are cached already still use
                it, as do reads under 32 KiB, or under a page on NFS and FUSE.
        """
        arguments = arguments | {"weights": _of_view(arguments.get("weights"))}
        return Stream(Description.of({None: self._recipe}, self._reader, arguments), arguments)

    def _samples(self) -> View:
        if isinstance(self._view, SlicedView):
            raise TypeError("windows have no keys or fields to go by; do this before windows()")
        return self._view

    def _check_fields(self) -> None:
        require_fields("fields=", [self._view], self._wanted)

    @functools.cached_property
    def _reader(self) -> RowReader:
        self._check_fields()
        return self._unchecked

    @functools.cached_property
    def _files(self) -> MemberFiles:
        return MemberFiles(self._reader, self._samples())

    def _keys(self) -> Lookup:
        self._samples()
        return self._lookup

    def _adopt(self, recipe: Recipe, key_index: KeyIndex) -> None:
        self._recipe = recipe
        self._view = view = recipe.view
        self._unchecked = RowReader([view])
        self._lookup = Lookup(view, key_index)

    def _of(self, recipe: Recipe) -> "Dataset":
        other = Dataset.__new__(Dataset)
        other._adopt(recipe, self._lookup.key_index)
        other._wanted = self._wanted
        return other

    def _row_number(self, given: SupportsIndex) -> int:
        if isinstance(given, bool):
            raise TypeError("rows are chosen by their numbers, not by a mask")
        if isinstance(given, str):
            raise TypeError(f"rows are chosen by their numbers; for a key, use get({given!r})")
        number, count = operator.index(given), self._view.row_count
        if not -count <= number < count:
            raise IndexError(f"there is no row {number} in a dataset of {count} rows")
        return number % count


def mix(
    datasets: Sequence[Dataset | Mix] | Mapping[str, Dataset | Mix],
    weights: Weights | None = None,
    *,
    schedule: Mapping[int, Weights] | None = None,
    by: Literal["rows", "length"] = "rows",
    **arguments: Unpack[MixArguments],
) -> Mix:
    """Blend datasets in the proportions of `weights`, which by default are their lengths.

    Each dataset cycles through epochs of its own, so the mix ends only at `limit`. A sample's
    `__source__` is its dataset's position in the list, or its name in the mapping. The other
    arguments are those of `Dataset.stream`, except that `shuffle` is `True` by default.

    `schedule` gives new weights from some global positions on. A mix can be one of the datasets.
    With `by="length"`, weights are shares of the tokens: those of windows, or the plan's lengths.
    """
    named: dict[Any, Any] = dict(datasets if isinstance(datasets, Mapping) else enumerate(datasets))
    if not named or not all(isinstance(dataset, Dataset | Mix) for dataset in named.values()):
        raise TypeError("mix takes a list of one or more datasets, not of paths or streams")
    own = [x for x in named.values() if isinstance(x, Dataset)]
    # One list of fields may serve all sources, as long as each has something of it.
    require_fields("fields=", [x._view for x in own], {y: None for x in own for y in x._wanted})
    for each in own:
        if either := ";".join(x for x in each._wanted if x not in NOT_FIELDS):
            require_fields("fields=", [each._view], [either])
    sources = {name: x if isinstance(x, Mix) else x._recipe for name, x in named.items()}
    return mix_of(sources, weights, schedule, arguments, _of_view, by)


def merge_states(states: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Make one state of those of all ranks, in their order, when they have made unequal steps.

    Load it on every rank, of any number. What any rank had left comes first.
    """
    from ultar_dataloader.checkpoint.merge import merged

    return merged(states)


def _of_view(given: Any) -> Any:
    """Turn a user's function of a dataset into one of a view. Anything else stays as it is."""
    return functools.partial(_call_on, given) if callable(given) else given


def _call_on(function: Callable[[Dataset], Any], view: View) -> Any:
    return function(dataset_of_view(view))


def dataset_of_view(view: View) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._adopt(Whole(view), KeyIndex(view.base))
    return dataset

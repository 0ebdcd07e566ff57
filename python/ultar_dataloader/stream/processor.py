"""`Processor`: decodes and transforms one sample, with the random draws of its position."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ultar_dataloader.decode.attached import AttachedDecoding
from ultar_dataloader.decode.fields import FieldDecoders
from ultar_dataloader.decode.image import Image
from ultar_dataloader.errors import DataError, DecodeError, Skip
from ultar_dataloader.stream.batch import PADDING, Batch
from ultar_dataloader.stream.failures import Fault, outage_behind
from ultar_dataloader.stream.feed import Slot
from ultar_dataloader.stream.options import Options
from ultar_dataloader.util import randomness
from ultar_dataloader.views.attached import Pieces
from ultar_dataloader.views.member_files import MemberFiles
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import SlicedView

_REMEDY = 'mend or delete the sample, or give the stream on_error="skip"'

Unfinished = list[tuple[str, Callable[[], object]]]
"""A row's fields whose pixels are still to come, each with what fills them in."""


class Processor:
    """Any number of threads may call it. It knows nothing of ranks, epochs or states."""

    def __init__(self, reader: RowReader, options: Options, seed: int) -> None:
        self._seed, self._transform = seed, options.transform
        self._masks, self._seeds_globals = options.uneven == "mask", options.seed_globals
        self._decodes = options.decode is not None
        self._decoders = FieldDecoders(options.decode, reader.views)
        shapes = self._decoders.shapes if options.columns and not self._transform else {}
        self.shapes = {x: shapes[x] for x in shapes if x not in reader.attached.names}
        """The fields that are decoded straight into a batch's arrays."""
        self.views = reader.views
        tagged = self._decoders.alternatives.views
        self.reader = reader.of_views(tagged, reader.labels) if tagged else reader
        """It leaves out the payloads that decoders read as files."""
        self.file_reader = None
        self._attached = attached = AttachedDecoding(reader, self._decoders.given)
        if (unread := self._decoders.file_fields) or attached.opens_files:
            self.file_reader = reader.of_views([])
            attached.count_in(self.file_reader)
            self._files = [MemberFiles(self.file_reader, view) for view in self.views]
            views = [
                x if isinstance(x, SlicedView) else attached.without_files(x, unread)
                for x in tagged or self.views
            ]
            self.reader = reader.of_views(views, reader.labels)
        self._splits = {x for x in self.shapes if type(self._decoders[x]) is Image}
        self.can_split = bool(self._splits) and not (self.file_reader or self._seeds_globals)
        """Whether it is worth while to begin several rows, and then to finish them."""
        self.array_row_bytes = sum(map(math.prod, self.shapes.values()))
        self.decode_seconds = self.transform_seconds = 0.0

    def __call__(
        self,
        sample: Any,
        slot: Slot,
        batch: Batch | None = None,
        index: int = 0,
        *,
        is_repeat: bool = False,
        unfinished: Unfinished | None = None,
    ) -> Any:
        """Return what the user gets, or a `Fault`. The sample may be one already.

        It may add to `unfinished`, if that is given. The caller must pass those to `finish`.
        """
        if isinstance(sample, Fault):
            return sample
        # The transform may change the sample before it fails.
        key, shard = sample["__key__"], sample["__url__"]
        draws = randomness.Draws(randomness.key_of(seed=self._seed, position=slot[0]), slot[1])
        token = randomness.current.set(draws)
        files: list[Any] = []
        try:
            attached = {}
            if self._decodes and self.reader.attached:
                attached = self.reader.attached.taken_from(sample)
            if self.reader.needs_finish:
                sample = self.reader.finish(sample)
            if self._masks:
                sample[PADDING] = is_repeat = index >= batch.own_count if batch else is_repeat
            if self._seeds_globals:
                randomness.seed_globals(draws.key)
            began = perf_counter()
            if self._decodes:
                fault = self._decode(sample, attached, batch, index, files, draws, unfinished)
                if fault:
                    return fault
                draws.field = None
                began, seconds = (now := perf_counter()), now - began
                self.decode_seconds += seconds
            if self._transform:
                sample = self._transform(sample)
                seconds = perf_counter() - began
                self.transform_seconds += seconds
                if self._masks and isinstance(sample, dict):
                    sample[PADDING] = is_repeat
            if files and (outage := _outage_in(files)):
                raise outage
            return sample
        except Exception as error:
            return Fault(_outage_in(files) or _unless_stop(error), key=key, shard=shard)
        finally:
            randomness.current.reset(token)

    def finish(self, sample: dict[str, Any], unfinished: Unfinished) -> Fault | None:
        """These fields came before any that has failed, so their fault is the row's."""
        began = perf_counter()
        for field, fill in unfinished:
            try:
                fill()
            except Exception as error:
                return _fault(error, sample, field)
        seconds = perf_counter() - began
        self.decode_seconds += seconds
        return None

    def _decode(
        self,
        sample: dict[str, Any],
        attached: dict[str, Pieces],
        batch: Batch | None,
        index: int,
        files: list[Any],
        draws: randomness.Draws,
        unfinished: Unfinished | None,
    ) -> Fault | None:
        """It adds the files that it opens to `files`."""
        decoders, row_number = self._decoders.of_sample(sample), draws.row
        if self._attached.opens_files:
            self._attached.add_files(attached, sample, row_number, files)
        for field in dict.fromkeys([*decoders, *self._decoders.file_fields, *attached]):
            decoder: Any = decoders.get(field) or self._decoders[field]
            draws.field = field
            try:
                if field in attached:
                    if not attached[field].is_empty:
                        sample[field] = self._attached.decoded(field, attached[field])
                    continue
                payload = sample[field] if field in sample else self._open(row_number, field)
                if payload is None:
                    continue
                if field not in sample:
                    files.append(payload.raw)
                if not (batch and field in self.shapes):
                    sample[field] = decoder(payload)
                    continue
                out = batch.arrays[field][index]
                may_split = field in self._splits
                if unfinished is not None and may_split and (fill := decoder.begin(payload, out)):
                    unfinished.append((field, fill))
                    sample[field] = out
                else:
                    sample[field] = decoder(payload, out=out)
            except Exception as error:
                return _fault(error, sample, field)
        return None

    def _open(self, row_number: int, field: str) -> Any:
        i, row = self.reader.locate(row_number)
        return None if isinstance(self.views[i], SlicedView) else self._files[i].open(row, field)


def _outage_in(files: list[Any]) -> Exception | None:
    """A transform's library may have taken it for the end of the file, or for damage."""
    return next((x for file in files for x in file.failures.values() if outage_behind(x)), None)


def _fault(error: Exception, sample: dict[str, Any], field: str) -> Fault:
    key, shard = sample["__key__"], sample["__url__"]
    return Fault(_named(error, key, shard, field), key=key, shard=shard, field=field)


def _named(error: Exception, key: str, shard: str, field: str) -> Exception:
    """A decoder's error, with the place of its payload."""
    is_refusal = isinstance(error, DecodeError)
    if isinstance(error, DataError | Skip | ImportError | MemoryError) and not is_refusal:
        return error
    why = str(error) if is_refusal else f"{type(error).__name__}: {str(error)[:200]}"
    cause = f"the field {field!r} of the key {key!r} cannot be decoded: {why}"
    named = DecodeError._about(shard, cause, _REMEDY, key=key, field=field)
    named.__cause__ = error
    return named


def _unless_stop(error: Exception) -> Exception:
    """StopIteration would end the epoch in silence."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the transform raised StopIteration")
    replacement.__cause__ = error
    return replacement

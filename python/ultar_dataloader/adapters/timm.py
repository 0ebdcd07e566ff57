"""timm's scripts: `create_dataset` and `create_loader` take the place of those in `timm.data`.

timm builds the transforms, the collation and the prefetcher. Only the loader within is exchanged,
as timm's own counts no batches, and so could not tell where a run stands.
"""

import contextlib
import functools
import io
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NoReturn

import timm.data
from PIL import Image
from timm.data.loader import PrefetchLoader
from timm.data.readers import class_map as class_maps
from timm.data.readers import targets
from timm.data.readers.reader import Reader
from timm.utils.checkpoint_saver import load_checkpoint_metadata

from ultar_dataloader.adapters.shard_lists import dataset_of, location_of
from ultar_dataloader.dataset import Sample
from ultar_dataloader.errors import CheckpointError, Skip
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.settings import CacheArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.stream.stream import lend
from ultar_dataloader.torch.loader import StreamLoader, progress_of
from ultar_dataloader.util.log import logger
from ultar_dataloader.views.fields import alternatives

_STATE_KEY = "ultar"
_NAME_SHARDS = "name the shards as the split, such as 'train-{000..127}.tar'"
_UNUSED = ("search_split", "load_bytes", "download", "batch_size", "repeats", "trust_remote_code")
"""timm's scripts pass these to every kind of dataset, and its reader of shards needs none."""


def create_dataset(name: str, root: Any = None, split: str = "validation", **options: Any) -> Any:
    """As timm's. A name that starts with `wds/` is read by Ultar, and any other by timm.

    It also takes `dataset_options` for `Dataset`, and `stream_options` for the training stream.
    """
    if not name.lower().startswith("wds/"):
        return timm.data.create_dataset(name, root, split, **options)
    given = {key: x for key, x in options.items() if x is not None and key not in _UNUSED}
    transforms = {key: given.pop(key, None) for key in ("transform", "target_transform")}
    reader = _ShardReader(os.fspath(root), split, **given)
    return timm.data.IterableImageDataset(root, reader=reader, **transforms)


def create_loader(
    dataset: Any, input_size: Any, batch_size: int, *more: Any, **options: Any
) -> Any:
    """As timm's. Over shards, the loader also has `state_dict` and `load_state_dict`."""
    made = timm.data.create_loader(dataset, input_size, batch_size, *more, **options)
    if not isinstance(reader := getattr(dataset, "reader", None), _ShardReader):
        return made
    plain = made.loader if isinstance(made, PrefetchLoader) else made
    stream = reader.stream(is_training=plain.drop_last, is_shared=options.get("distributed", False))
    if lend(stream, None).share.uneven == "keep":
        batch_size = _even_batch_size(batch_size, len(reader), stream.world_size)
    loader = StreamLoader(
        stream,
        batch_size,
        drop_last=plain.drop_last,
        transform=functools.partial(
            _transformed, reader.decode, dataset.transform, dataset.target_transform
        ),
        collate_fn=plain.collate_fn,
        num_workers=plain.num_workers,
        pin_memory=plain.pin_memory,
        worker_init_fn=plain.worker_init_fn,
        persistent_workers=plain.persistent_workers,
    )
    if not len(loader) and plain.drop_last:
        raise ValueError(
            f"an epoch of {len(reader)} samples does not fill a batch of {batch_size} on each "
            "rank; lower --batch-size, or raise --train-num-samples"
        )
    reader.follow(loader)
    # timm's inference.py asks the loader's dataset for them.
    vars(loader.dataset)["filenames"] = dataset.filenames
    if made is plain:
        return loader
    made.loader = loader
    # The prefetcher has taken one batch more than it has given.
    made.state_dict = functools.partial(loader.state_dict, behind=1)
    made.load_state_dict = loader.load_state_dict
    return made


def _even_batch_size(wanted: int, row_count: int, world_size: int) -> int:
    """timm sums each batch's metrics over the ranks, so a rank with one batch more would hang.

    That happens if one row more starts a new batch. A size close by avoids it without a repeat.
    """
    least, rest = divmod(row_count, world_size)
    sizes = itertools.chain(range(wanted, 1, -1), itertools.count(wanted + 1))
    return next(x for x in sizes if least % x) if least and rest else wanted


def keep_position(loader: Any, optimizer: Any, resume: str | None, start_epoch: int) -> int:
    """Have timm's checkpoints hold the loader's state, and go on from that of `resume`.

    It returns the epoch to start at. For a recovery checkpoint that is the unfinished epoch, whose
    rest timm would leave out. For a checkpoint without a state, it is `start_epoch`.
    """
    # Of all that timm saves, only the optimizer's state takes a hook, and loads with a key more.
    optimizer.register_state_dict_post_hook(
        lambda _, state: state | {_STATE_KEY: loader.state_dict()}
    )
    if _STATE_KEY not in optimizer.state_dict():
        raise CheckpointError(
            f"{type(optimizer).__name__} calls no hooks when it is saved; "
            "give keep_position the optimizer that it wraps"
        )
    saved = load_checkpoint_metadata(resume).get("optimizer", {}) if resume else {}
    if _STATE_KEY not in saved:
        return start_epoch
    loader.load_state_dict(saved[_STATE_KEY])
    progress = progress_of(loader.loader if isinstance(loader, PrefetchLoader) else loader)
    return progress.epoch + (progress.steps_left() == 0)


class _ShardReader(Reader):  # type: ignore[misc]
    """One split of a folder of shards."""

    def __init__(
        self,
        root: str,
        split: str,
        *,
        is_training: bool = False,
        num_samples: int | None = None,
        seed: int = 42,
        class_map: Any = None,
        input_key: str = "jpg;png;webp",
        input_img_mode: str = "RGB",
        target_key: str | None = None,
        target_format: str | None = None,
        dataset_options: Mapping[str, Any] | None = None,
        stream_options: Mapping[str, Any] | None = None,
    ) -> None:
        dataset_options = dataset_options or {}
        pattern, _, count = split.partition("|")
        names, alt_label = _shards_of(root, pattern, dataset_options)
        labels = _Labels(target_key or alt_label, target_format, class_map)
        self.class_to_idx = labels.class_to_idx
        self.decode = functools.partial(_decoded, input_key, input_img_mode, labels)
        urls = [os.path.join(root, name) for name in names]
        whole = dataset_of(urls, fields=[input_key, labels.field], **dataset_options)
        # timm passes over a sample without `cls`, and refuses one without the JSON of its label.
        self._rows = whole.select(having=[input_key, "cls"] if labels.field == "cls" else input_key)
        self._is_training = is_training
        self._epoch_rows = (num_samples or int(count or 0) or None) if is_training else None
        own = {"shuffle": True, "seed": seed, "seed_globals": True, "epoch_rows": self._epoch_rows}
        self._options: Any = {**own, **(stream_options or {})}
        self._loader: StreamLoader | None = None
        self._epoch = 0

    def stream(self, *, is_training: bool, is_shared: bool) -> Any:
        if is_training or self._is_training:
            return self._rows.stream(**self._options)
        if is_shared:
            return self._rows.stream(uneven="keep")
        return self._rows.stream(rank=0, world_size=1)

    def follow(self, loader: StreamLoader) -> None:
        self._loader = loader
        loader.set_epoch(self._epoch)

    def set_epoch(self, count: int) -> None:
        self._epoch = count
        if self._loader is not None:
            self._loader.set_epoch(count)

    def filenames(self, basename: bool = False, absolute: bool = False) -> list[str]:
        """Only decoding tells which samples are left out, and names must line up with results."""
        return list(self._rows.stream(rank=0, world_size=1, transform=self._filename_of))

    def _filename_of(self, sample: Sample) -> str:
        self.decode(sample)
        return f"{sample['__key__']}.JPEG"

    def __len__(self) -> int:
        return self._epoch_rows or len(self._rows)

    def __iter__(self) -> Iterator[NoReturn]:
        raise TypeError(
            "this dataset is shared among ranks and workers by its loader; "
            "import create_loader too from ultar_dataloader.adapters.timm"
        )


class _Labels:
    """A sample's target: its `cls`, or one or several values of its JSON, through a class map."""

    def __init__(self, key: str | None, form: str | None, class_map: Any) -> None:
        self.field = "json" if key else "cls"
        self._key, self._keys = key, targets.parse_target_keys(key)
        self._is_dense = targets.check_target_format(form, self._keys) == "multihot"
        own = targets.multi_field_class_to_idx(self._keys) if self._keys else {}
        self._names = {index: name for name, index in own.items()}
        self._remaps = bool(class_map)
        self.class_to_idx = class_maps.load_class_map(class_map) if class_map else own

    def read(self, sample: Sample) -> Any:
        if not self._key:
            return int(sample["cls"])
        values = json.loads(sample.get("json", "{}"))
        for key in self._keys or [self._key]:
            if not targets.has_field(values, key):
                raise KeyError(f"the sample has no {key!r} in a json field; see --target-key")
        if self._keys:
            return targets.multi_field_target(values, self._keys)
        if isinstance(value := targets.get_field(values, self._key), list):
            return value
        if int(value) < 0:
            raise Skip
        return int(value)

    def remapped(self, target: Any) -> Any:
        if not self._remaps:
            return target
        return class_maps.remap_target(target, self.class_to_idx, self._names, dense=self._is_dense)


def _decoded(field: str, mode: str, labels: _Labels, sample: Sample) -> tuple[Any, Any]:
    payload = next(sample[name] for name in alternatives(field) if name in sample)
    # `on_error` would also forgive a shard that cannot be read, and a wrong key or class map.
    try:
        target = labels.read(sample)
        picture: Image.Image = Image.open(io.BytesIO(payload))
        picture.load()
        picture = picture.convert(mode) if mode else picture
    except (Skip, KeyError, TypeError, MemoryError):
        raise
    except Exception as error:
        logger().warning("skipping %r of %r: %r", sample["__key__"], sample["__url__"], error)
        raise Skip from None
    return picture, labels.remapped(target)


def _transformed(decode: Any, transform: Any, target_transform: Any, sample: Sample) -> Any:
    picture, target = decode(sample)
    return transform(picture), target_transform(target) if target_transform else target


def _shards_of(root: str, split: str, options: Mapping[str, Any]) -> tuple[list[str], str]:
    """The shards' names under the root, and the key of the split's labels if it has its own."""
    if ".tar" in split or ".." in split:
        return split.split("::"), ""
    path, splits = _splits_in(root, options)
    if split not in splits:
        raise ValueError(f"{path} has no split {split!r}; choose one of {sorted(splits)}")
    names = splits[split]["filenames"]
    for name in names:
        if name.startswith("/") or ":" in name or ".." in PurePosixPath(name).parts:
            raise ValueError(f"{path} names {name!r}, which is not a file under its folder")
    return names, splits[split].get("alt_label", "")


def _splits_in(root: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    remote = {key: x for key, x in options.items() if key in CacheArguments.__annotations__}
    with contextlib.closing(Storage(**remote)) as storage:
        for name in ("_info.json", "info.json"):
            file = locate_given(location_of(os.path.join(root, name)), storage)
            if not file.exists():
                continue
            try:
                return str(file), dict(json.loads(file.read())["splits"])
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{file} lists no splits ({error!r}); {_NAME_SHARDS}") from None
    raise FileNotFoundError(f"there is no {file}, nor an _info.json beside it; {_NAME_SHARDS}")

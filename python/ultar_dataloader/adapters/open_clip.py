"""open_clip's training script: `get_data` takes the place of `open_clip_train.data.get_data`.

The script saves only between epochs, and has no hook for a loader's state. So the state after each
epoch lies beside its folder of checkpoints, and is found by the epoch that the script resumes at.
"""

import copy
import functools
import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fsspec
from open_clip_train import data as theirs
from torch.utils.data import default_collate

from ultar_dataloader.adapters.shard_lists import dataset_of
from ultar_dataloader.dataset import Dataset, Sample, mix
from ultar_dataloader.errors import CheckpointError, Skip
from ultar_dataloader.storage.location import LocalLocation
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.torch import StreamLoader
from ultar_dataloader.views.fields import alternatives


def get_data(
    args: Namespace,
    preprocess_fns: tuple[Any, Any],
    model_traits: Any,
    epoch: int = 0,
    tokenizer: Any = None,
    naflex_data_config: Any = None,
    *,
    dataset_options: Mapping[str, Any] | None = None,
    stream_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return open_clip's `DataInfo` for each set. Those that are not shards stay open_clip's own.

    Args:
        dataset_options: For `Dataset`, such as `index_dir` or `storage_options`.
        stream_options: For the training stream, such as `shuffle="blocks"` or `allow_changes`.
    """
    others, data = copy.copy(args), {}
    for name, preprocess in zip(("train", "val"), preprocess_fns, strict=True):
        if not _are_shards(getattr(args, f"{name}_data"), args.dataset_type):
            continue
        setattr(others, f"{name}_data", None)
        _refuse_other_batching(args, naflex_data_config)
        pairs = _Pairs(args, preprocess, tokenizer, model_traits, dataset_options or {})
        if name == "train":
            data[name] = _training(args, pairs, epoch, stream_options or {})
        else:
            data[name] = _validation(args, pairs)
    rest = theirs.get_data(
        others, preprocess_fns, model_traits, epoch, tokenizer, naflex_data_config
    )
    return {**data, **rest}


def _are_shards(urls: str | None, kind: str) -> bool:
    if not urls:
        return False
    return kind.startswith("webdataset") or (kind == "auto" and not urls.endswith((".csv", ".tsv")))


def _refuse_other_batching(args: Namespace, naflex_data_config: Any) -> None:
    unsupported = {
        "--use-naflex": naflex_data_config is not None,
        "--length-bucketing": args.length_bucketing,
        "--dataset-type webdataset-audio": args.dataset_type == "webdataset-audio",
    }
    if flag := next((flag for flag, is_given in unsupported.items() if is_given), None):
        raise ValueError(
            f"Ultar's get_data gives pictures and captions in batches of one size, so it cannot "
            f"serve {flag}; leave that out, or use open_clip's own get_data"
        )


class _Pairs:
    """Which rows have a picture and a caption, and what open_clip's own stages make of them."""

    def __init__(
        self,
        args: Namespace,
        preprocess: Callable[[Any], Any],
        tokenizer: Any,
        model_traits: Any,
        dataset_options: Mapping[str, Any],
    ) -> None:
        self._preprocess, self._dataset_options = preprocess, dataset_options
        self._image = args.image_key or theirs.DEFAULT_IMAGE_KEY
        self._text = "json" if args.json_text_key else args.text_key or "txt"
        self._pixels_max = args.max_image_pixels or None
        self._extract = args.json_text_key and theirs.JsonCaptionExtractor(
            args.json_text_key, sample_probs=args.json_text_key_probs
        )
        _, varies = theirs.resolve_text_layout(args, model_traits)
        masks = bool(args.text_attention_mask) and not varies
        self._tokenize = theirs.TokenizeText(tokenizer, variable=varies, output_mask=masks)
        self.collate: Callable[[Any], Any] = default_collate
        if varies:
            self.collate = functools.partial(
                theirs.collate_variable_text_dicts,
                pad_id=theirs.get_text_pad_id(tokenizer),
                text_pad_multiple=args.text_pad_multiple,
                text_pad_cap=getattr(tokenizer, "context_length", None),
            )

    def rows_of(self, urls: str) -> Dataset:
        """The index tells which rows to leave out, so the counts that the script gets are true."""
        fields = (self._image, self._text)
        whole = dataset_of(urls, fields=fields, **self._dataset_options)
        rows = whole.select(functools.partial(_have_bytes, fields))
        if not len(rows):
            raise ValueError(
                f"no sample of {whole.shards[0]!r} and the shards with it has both "
                f"{self._image!r} and {self._text!r}; see --image-key and --text-key"
            )
        return rows

    def __call__(self, sample: Sample) -> Any:
        image, text = (
            next(sample[name] for name in alternatives(field) if name in sample)
            for field in (self._image, self._text)
        )
        pair = {"text": self._extract(text) if self._extract else text}
        if not theirs.FilterNonEmptyText()(pair):
            raise Skip
        # `on_error` would also forgive a shard that cannot be read, and a fault of the transform.
        try:
            picture = theirs.decode_pil_rgb(image, max_pixels=self._pixels_max)
        except MemoryError:
            raise
        except Exception as error:
            theirs.log_and_continue(error)
            raise Skip from None
        return self._tokenize.map_sample({"image": self._preprocess(picture), **pair})


def _have_bytes(fields: tuple[str, str], dataset: Dataset) -> Any:
    return (dataset.sizes(fields[0]) > 0) & (dataset.sizes(fields[1]) > 0)


class _Loader(StreamLoader):
    num_batches: int
    num_samples: int
    naflex_mean_batch_size = None
    checkpoint_folder: str | None = None
    """Set on the one rank that writes states."""

    @classmethod
    def of(cls, stream: Stream, args: Namespace, pairs: _Pairs) -> "_Loader":
        keeps_workers = args.workers > 0 and getattr(args, "persistent_workers", True)
        loader = cls(
            stream,
            args.batch_size,
            transform=pairs,
            collate_fn=pairs.collate,
            num_workers=args.workers,
            persistent_workers=keeps_workers,
        )
        loader.num_batches = len(loader)
        return loader

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        yield from super().__iter__()
        if self.checkpoint_folder:
            path = _state_path(self.checkpoint_folder, self.epoch + 1)
            LocalLocation(os.fsencode(path)).write(json.dumps(self.state_dict()).encode())


class _TrainingInfo(theirs.DataInfo):  # type: ignore[misc]
    def set_epoch(self, epoch: int) -> None:
        self.dataloader.set_epoch(epoch)


def _training(args: Namespace, pairs: _Pairs, epoch: int, options: Mapping[str, Any]) -> Any:
    # An epoch is not rounded to whole steps, so that it has the same rows for any batch and ranks.
    own = {"epoch_rows": args.train_num_samples, "batch_size": args.batch_size, "drop_last": True}
    drawn = {"shuffle": True, "seed": args.seed, "seed_globals": True}
    stream = _stream(args, pairs, {**own, **drawn, **options})
    loader = _Loader.of(stream, args, pairs)
    step_rows = args.batch_size * args.world_size
    if loader.num_batches < args.accum_freq:
        raise ValueError(
            "an epoch of --train-data has fewer samples than the "
            f"{step_rows * args.accum_freq} of one step; lower --batch-size, or raise "
            "--train-num-samples"
        )
    loader.num_samples = loader.num_batches * step_rows
    if epoch and args.resume:
        checkpoint = (
            args.resume.rstrip("/") if "://" in args.resume else os.path.abspath(args.resume)
        )
        _resume(loader, _state_path(os.path.dirname(checkpoint), epoch))
    loader.set_epoch(epoch)
    if args.rank == 0 and args.logs.lower() != "none":
        loader.checkpoint_folder = getattr(args, "checkpoint_path", None)
    return _TrainingInfo(loader)


def _stream(args: Namespace, pairs: _Pairs, options: Any) -> Stream:
    if args.train_data_upsampling_factors is None:
        return pairs.rows_of(args.train_data).stream(**options)
    sources = args.train_data.split("::")
    factors = [float(factor) for factor in args.train_data_upsampling_factors.split("::")]
    if len(factors) != len(sources):
        raise ValueError(
            f"--train-data has {len(sources)} sources, and --train-data-upsampling-factors "
            f"{len(factors)} factors; give one for each, with :: between them"
        )
    datasets = [pairs.rows_of(urls) for urls in sources]
    # A factor tells how often each sample of a source comes, and is not the source's share.
    weights = [factor * len(rows) for factor, rows in zip(factors, datasets, strict=True)]
    epoch_rows = options["epoch_rows"] or sum(map(len, datasets))
    return mix(datasets, weights, **{**options, "epochs": 1, "epoch_rows": epoch_rows})


def _validation(args: Namespace, pairs: _Pairs) -> Any:
    """The script validates on its first rank alone."""
    rows = pairs.rows_of(args.val_data)
    loader = _Loader.of(rows.stream(rank=0, world_size=1), args, pairs)
    loader.num_samples = len(rows)
    return theirs.DataInfo(loader)


def _state_path(checkpoint_folder: str, epoch: int) -> str:
    """With `--remote-sync`, the script would take any file among its checkpoints for one."""
    return os.path.join(os.path.dirname(checkpoint_folder), "ultar", f"epoch_{epoch}.json")


def _resume(loader: StreamLoader, path: str) -> None:
    """Without a state, as after a run on webdataset, the epoch alone tells where to go on."""
    try:
        # The script reads the checkpoint through fsspec, so the same login serves.
        with fsspec.open(path, "rb") as file:
            loader.load_state_dict(json.load(file))
    except FileNotFoundError:
        return
    except (CheckpointError, json.JSONDecodeError) as error:
        raise CheckpointError(
            f"{path}: {error}. To train on other data from this epoch on, remove that file"
        ) from None

"""`tokenize`: from texts to a dataset of token pairs."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.storage.settings import CacheArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike, Paths

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import DTypeLike

Encode = Callable[[list[str]], Any]


class _Options(TypedDict, total=False):
    column: str
    key: str | None
    dtype: "DTypeLike | Mapping[str, DTypeLike]"
    tag: str | None
    batch_size: int
    shard_size: int | str
    executor: "Executor | None"


class _Arguments(_Options, CacheArguments, total=False):
    pass


@overload
def tokenize(
    source: "Paths | Dataset",
    out: PathLike,
    encode: Encode,
    *,
    part: None = None,
    **arguments: Unpack[_Arguments],
) -> Dataset: ...
@overload
def tokenize(
    source: "Paths | Dataset",
    out: PathLike,
    encode: Encode,
    *,
    part: tuple[int, int] | str,
    **arguments: Unpack[_Arguments],
) -> Dataset | None: ...
def tokenize(
    source: "Paths | Dataset",
    out: PathLike,
    encode: Encode,
    *,
    column: str = "text",
    key: str | None = None,
    dtype: "DTypeLike | Mapping[str, DTypeLike]" = "int32",
    tag: str | None = None,
    batch_size: int = 4096,
    shard_size: int | str = "256MB",
    executor: "Executor | None" = None,
    part: tuple[int, int] | str | None = None,
    **remote: Unpack[CacheArguments],
) -> Dataset | None:
    """Write the tokens of some texts as Megatron's `.bin` and `.idx`, and return their dataset.

    What `out` has already is not computed again, so a run that was killed can be repeated.

    Args:
        source: JSON Lines (plain, gzip or zstd) or Parquet: a file, a folder, a pattern or a list
            of those, as paths or URLs. Or a dataset, whose keys are kept.
        out: A folder or a URL for these tokens alone.
        encode: It takes a list of texts, and gives a list, an array or a `tokenizers.Encoding` for
            each: the field `tok`. Or it gives a dict of such fields, of which the first is tokens.
        column: The column, or the dataset's field, that has the texts.
        key: The column that has the keys. Without it, a key is the file's name and a number.
        dtype: Of all fields, or a dict with that of each. A number that does not fit is an error.
        tag: Stands for the fingerprint of `encode`, as in `Dataset.derive`.
        batch_size: The most texts in one call.
        shard_size: How much text makes a shard, and so how much work a kill can cost.
        executor: Of `concurrent.futures` or Dask. Each file, or shard of a dataset, is one task.
        part: `(i, n)` does every nth of those. The result is `None` while some are missing.
        remote: For the URLs in `source` and `out`, as for `Dataset`.
    """
    from ultar_dataloader.writing.tokenize import job, sources
    from ultar_dataloader.writing.tokenize.token_folder import Settings, TokenFolder

    if not callable(encode):
        raise TypeError(f"tokenize takes a source, a folder and then a function, not {encode!r}")
    if isinstance(source, Dataset) and key is not None:
        raise ValueError("a dataset's keys are kept; leave out key=")
    settings = Settings.of(
        encode, column=column, key=key, dtype=dtype, tag=tag, shard_size=shard_size
    )
    storage = Storage(**remote)
    folder = TokenFolder(out, storage, settings)
    if isinstance(source, Dataset):
        source._check_fields()
        found = sources.of_view(source._samples())
    else:
        found = sources.of_paths(source, storage, out=folder.location)
    is_whole = job.run(found, folder, encode, batch_size=batch_size, executor=executor, part=part)
    return Dataset(out, **remote) if is_whole else None

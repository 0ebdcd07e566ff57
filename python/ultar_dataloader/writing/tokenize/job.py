"""Finds the sources that a folder of tokens lacks, and has them tokenized."""

from collections.abc import Sequence
from concurrent.futures import Executor

from ultar_dataloader.errors import PackError
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.tasks import submitted
from ultar_dataloader.writing.derive.units import share_of
from ultar_dataloader.writing.tokenize import task
from ultar_dataloader.writing.tokenize.encodings import Encode
from ultar_dataloader.writing.tokenize.sources import RowSource, Source
from ultar_dataloader.writing.tokenize.token_folder import Receipt, TokenFolder


def run(
    sources: Sequence[Source],
    folder: TokenFolder,
    encode: Encode,
    *,
    batch_size: int,
    executor: Executor | None,
    part: tuple[int, int] | str | None,
) -> bool:
    """Return whether the folder is whole."""
    batch_size, share = whole("batch_size", batch_size, least=1), share_of(part)
    names = {source.name for source in sources}
    receipts = folder.receipts(names)
    if due := _due(sources[share], receipts):
        # A source that is only to be compared leaves a whole folder open, whatever is found.
        if any(x.name not in receipts for x in due):
            folder.mark_unfinished()
        unit = "rows" if isinstance(due[0], RowSource) else "B"
        with progress("tokenizing", sum(x.size for x in due), unit) as advance:
            if executor:
                calls = ((x.portable(), folder, encode, batch_size) for x in due)
                with submitted(executor, task.run, calls) as sizes:
                    for size in sizes:
                        advance(size)
            else:
                for source in due:
                    task.run(source, folder, encode, batch_size, advance)
        receipts = folder.receipts(names)
    if _due(sources, receipts):
        if part is None:
            raise PackError(
                f"{folder} lacks tokens that were just written; use a folder that all workers share"
            )
        return False
    folder.mark_finished()
    if not any(receipt.shards for receipt in receipts.values()):
        raise PackError(f"the source of {folder} has no documents; check it")
    return True


def _due(sources: Sequence[Source], receipts: dict[str, Receipt]) -> list[Source]:
    return [x for x in sources if x.name not in receipts or receipts[x.name].stamp != x.stamp]

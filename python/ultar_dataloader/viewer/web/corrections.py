"""The fields of corrected samples, as they were before a version and after it."""

from collections.abc import Sequence
from typing import NamedTuple

from ultar_dataloader.viewer.web.history import Edited
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset, is_small

SHOWN_MAX = 48
_TEXT_BYTES_MAX = 2000


class Difference(NamedTuple):
    field: str
    before: str
    after: str


def differences(
    before: ViewedDataset, after: ViewedDataset, samples: Sequence[Edited]
) -> dict[Edited, list[Difference]]:
    shown = samples[:SHOWN_MAX]
    olds, news = _payloads(before, shown), _payloads(after, shown)
    return {
        each: [
            Difference(name, _shown(old.get(name)), _shown(new.get(name)))
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        for each in shown
        if (old := olds.get(each)) and (new := news.get(each))
    }


def _payloads(viewed: ViewedDataset, samples: Sequence[Edited]) -> dict[Edited, dict[str, bytes]]:
    """Of a large row, only the start of each field."""
    found = {}
    for shard in {x.shard for x in samples}:
        keys = [x.key for x in samples if x.shard == shard]
        for key, (row, *_) in viewed.rows_in(shard, keys).items():
            (listed,) = viewed.members([row])
            if isinstance(listed, Exception):
                raise listed
            members = listed[1]
            names = [x.decode(errors="surrogateescape").lower() for x, _ in members]
            whole = viewed.dataset[row] if is_small(members) else {}
            found[Edited(key, shard)] = {
                x: whole[x] if whole else viewed.open(row, x, members).read(_TEXT_BYTES_MAX + 1)
                for x in names
            }
    return found


def _shown(payload: bytes | None) -> str:
    if payload is None:
        return "(no such field)"
    text = payload[:_TEXT_BYTES_MAX].decode(errors="replace")
    if "\0" in text or "\ufffd" in text[:-1]:
        return "(not text)"
    return text + "…" * (len(payload) > _TEXT_BYTES_MAX)

"""Shards that a search has found twice, through a link or through inputs that overlap."""

import os
from collections import Counter

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.shards import links
from ultar_dataloader.storage.urls import is_url


def refuse_twins(given: list[bytes], shards: Shards) -> None:
    """A link may be there by chance or to repeat its shard. Only what is named twice is meant."""
    digests = shards.facts[2::3]
    if len(set(digests)) == len(digests):
        return
    found, named = shards.paths, Counter(given)
    aliases, repeats_input = links.aliases(found), len(named) < len(given)
    if not aliases and (repeats_input or len(set(found)) == len(found)):
        return
    firsts: dict[bytes, int] = {}
    for i, path in enumerate(found):
        real = aliases[i][-1] if i in aliases else path if is_url(path) else os.path.abspath(path)
        if (first := firsts.setdefault(real, i)) == i or not shards.at(i).row_count:
            continue
        if found[first] == path and not repeats_input:
            cause = "two of the paths lead to it, so its rows would come twice"
            remedy = "leave one of them out; to repeat it, name the shard itself twice"
        elif found[first] != path and not (found[first] in named and path in named):
            cause = f"{os.fsdecode(found[first])!r} is the same file, so its rows would come twice"
            remedy = "remove the link, or name the shards that you mean, one by one"
        else:
            continue
        raise DamagedShardError._about(os.fsdecode(path), cause, remedy)

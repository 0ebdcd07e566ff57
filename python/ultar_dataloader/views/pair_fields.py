"""The fields of a token pair, whose types its index knows."""

from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.token_pair import is_pair


def fields_of_pair(shard_set: ShardSet, shard_index: int) -> dict[str, str]:
    """Those that are read, as samples name them, each with its dtype. A tar has none."""
    if not is_pair(shard_set.shards.paths[shard_index]):
        return {}
    stored = (shard_set.lister().summary(shard_index) or {}).get("fields", ())
    read = None if shard_set.fields is None else {name.lower() for name in shard_set.fields}
    names = dict(shard_set.renames)
    pairs = ((name.lower(), dtype) for name, dtype in stored)
    return {names.get(x, x): y for x, y in pairs if (read is None or x in read) and names.get(x, x)}

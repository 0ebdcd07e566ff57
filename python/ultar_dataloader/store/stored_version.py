"""Opens a version in a store, to read its samples straight from the packs."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from ultar_dataloader._core import Shard, Shards
from ultar_dataloader.errors import StoreError
from ultar_dataloader.shards.inputs import Inputs, absolute_folder
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.store import contents
from ultar_dataloader.store.contents import Contents
from ultar_dataloader.store.objects import Store, index_name, key_of
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.versions.edits import Fetch
from ultar_dataloader.versions.folder import fetched_overlay
from ultar_dataloader.versions.history import OVERLAYS, History, Version
from ultar_dataloader.versions.past import Histories


def open_version(
    inputs: Inputs, number: int | str | None, *, fields: tuple[str, ...] | None, io: Backend
) -> tuple[Version, ShardSet, Callable[[str], bytes]]:
    """Return a version, by default the latest, the shard set of its shards, and its overlays.

    The last is a function from an overlay file's name to a local path that has it.
    """
    store = Store(inputs.paths[0], inputs.storage)
    store.check()
    version, found = contents.choose(store, history := store.history(), number)
    shards = []
    for name in version.shard_names:
        file = version.files[name]
        key = key_of(name, file)
        numbers = [file.size, *found.facts.get(key, file.facts or ()), file.payload_digest]
        shards.append(Shard(store.path(name), store.path(index_name(key)), *numbers))
    shard_set = ShardSet(
        Shards.of(shards), fields=fields, io=io, inputs=inputs, packs=store.path("packs/")
    )
    marks = ((version.number, history.latest),)
    shard_set.past = Histories(inputs, (absolute_folder(store.root),), marks, _access)
    return version, shard_set, functools.partial(_overlay, store, version, found)


def problems_of(store: Store, number: int | str | None) -> Iterator[str]:
    """Hash every chunk of a version's files, each once."""
    from ultar_dataloader.store.bundles import Holdings

    history = store.history()
    version, found = contents.choose(store, history, number)
    holdings = Holdings(store, history)
    wanted: dict[int, set[int]] = defaultdict(set)
    try:
        holdings.load(found)
        for name, file in version.files.items():
            for span in (
                span for ranges in holdings.chunk_map(name, file).tracks for span in ranges
            ):
                span.pack_in(holdings.packs)
                wanted[span.pack_id].update(range(span.first, span.first + span.chunk_count))
    except StoreError as error:
        yield str(error)

    def check(pack_id: int) -> str | None:
        pack = holdings.packs[pack_id]
        try:
            for index, stored in holdings.packs.fetch(pack, wanted[pack_id]):
                holdings.packs.unpack(pack, index, stored)
        except StoreError as error:
            return str(error)
        return None

    yield from filter(None, store.each(check, wanted))


def _access(inputs: Inputs, root: bytes) -> tuple[History, Callable[[Version], Fetch]]:
    store = Store(root, inputs.storage)
    history = store.history()

    def fetch_of(version: Version) -> Fetch:
        return functools.partial(_overlay, store, *contents.choose(store, history, version.number))

    return history, fetch_of


def _overlay(store: Store, version: Version, found: Contents, name: str) -> bytes:
    paths = {x: fetched_overlay(x) for x in version.files if x.startswith(OVERLAYS)}
    if name not in paths:
        raise store.missing(name)

    def is_cached(each: str) -> bool:
        return (
            os.path.isfile(paths[each]) and os.path.getsize(paths[each]) == version.files[each].size
        )

    if not is_cached(name):
        # The others will be asked for next, and share the requests.
        _restore(store, version, found, {x: path for x, path in paths.items() if not is_cached(x)})
    return paths[name]


def _restore(store: Store, version: Version, found: Contents, paths: dict[str, bytes]) -> None:
    from ultar_dataloader.store.bundles import Holdings
    from ultar_dataloader.store.restoration import Restoration
    from ultar_dataloader.util.atomic import scratch_folder

    holdings = Holdings(store, store.history())
    holdings.load(found)
    restoration = Restoration(holdings.packs)
    os.makedirs(folder := cache_folder(b"overlays"), exist_ok=True)
    with scratch_folder(folder) as scratch:
        partials = {name: bytes(scratch / os.path.basename(name)) for name in paths}
        for name, partial in partials.items():
            restoration.want(partial, holdings.chunk_map(name, version.files[name]), name)
        restoration.run()
        for name, partial in partials.items():
            os.replace(partial, paths[name])

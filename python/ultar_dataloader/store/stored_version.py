"""A version in a store: opens it to read its samples straight from the packs, or checks it."""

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
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.versions.edits import Fetch
from ultar_dataloader.versions.folder import fetched_overlay
from ultar_dataloader.versions.history import History, Version
from ultar_dataloader.versions.past import Histories
from ultar_dataloader.versions.record import is_own


def open_version(
    inputs: Inputs, number: int | str | None, *, fields: tuple[str, ...] | None, io: Backend
) -> tuple[Version, ShardSet, Fetch]:
    """Return a version, by default the latest, the shard set of its shards, and its overlays."""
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
    shard_set.past = Histories(inputs, (absolute_folder(store.root.path),), marks, _access)
    return version, shard_set, functools.partial(_overlay, store, version, found)


def problems_of(store: Store, number: int | str | None) -> Iterator[str]:
    """Hash every chunk of a version's files, each once."""
    from ultar_dataloader.store.bundles import Bundles

    version, found = contents.choose(store, store.history(), number)
    wanted: dict[int, set[int]] = defaultdict(set)
    try:
        bundles = Bundles.of(store, found)
        for name, file in version.files.items():
            for _, span, _ in bundles.chunk_map(name, file).ranges():
                span.pack_in(bundles.packs)
                wanted[span.pack_id].update(range(span.first, span.first + span.chunk_count))
    except StoreError as error:
        yield str(error)

    def check(pack_id: int) -> str | None:
        pack = bundles.packs[pack_id]
        try:
            for index, stored in bundles.packs.fetch(pack, wanted[pack_id]):
                bundles.packs.unpack(pack, index, stored)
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
    def is_cached(each: str) -> bool:
        copy = fetched_overlay(each)
        return copy.exists() and copy.stat().size == version.files[each].size

    if name not in version.files:
        raise store.missing(name)
    if not is_cached(name):
        # The others will be asked for next, and share the requests.
        names = [x for x in version.files if is_own(x) and not is_cached(x)]
        _restore(store, version, found, names)
    return fetched_overlay(name).path


def _restore(store: Store, version: Version, found: Contents, names: list[str]) -> None:
    # These import zstandard, which reading samples does not need.
    from ultar_dataloader.store.bundles import Bundles
    from ultar_dataloader.store.restoration import Restoration

    bundles = Bundles.of(store, found)
    restoration = Restoration(bundles.packs)
    os.makedirs(folder := cache_folder(b"overlays"), exist_ok=True)
    with scratch_folder(folder) as scratch:
        partials = {name: bytes(scratch / os.path.basename(name)) for name in names}
        for name, partial in partials.items():
            restoration.want(partial, bundles.chunk_map(name, version.files[name]), name)
        restoration.run()
        for name, partial in partials.items():
            os.replace(partial, fetched_overlay(name).path)

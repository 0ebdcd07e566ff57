"""Checks a version in a store, for `verify`."""

from collections import defaultdict
from collections.abc import Iterator

from ultar_dataloader.errors import StoreError
from ultar_dataloader.store import contents
from ultar_dataloader.store.holdings import Holdings
from ultar_dataloader.store.objects import Store


def problems_of(store: Store, number: int | str | None) -> Iterator[str]:
    """Hash every chunk of a version's files, each once."""
    history = store.history()
    version, found = contents.choose(store, history, number)
    holdings = Holdings(store, history)
    wanted: dict[int, set[int]] = defaultdict(set)
    try:
        holdings.load(found)
        for name, file in version.files.items():
            for run in (run for runs in holdings.recipe(name, file).lanes for run in runs):
                run.pack_in(holdings.packs)
                wanted[run.pack_id].update(range(run.first, run.first + run.chunk_count))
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

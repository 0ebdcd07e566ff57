"""What the histories of a folder, and of those above it, ask of whoever writes shards there."""

from collections.abc import Iterable, Iterator

from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.storage.location import Location
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.versions.edits import read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.past import names_in


def committed(folder: Location, names: Iterable[str], storage: Storage) -> list[str]:
    """Those of the folder's files that a latest version has."""
    recorded = [(start, version.files) for _, version, start in _above(folder, storage)]
    return [name for name in names if any(start + name in files for start, files in recorded)]


def deleted_keys(folder: Location, storage: Storage) -> set[str]:
    """Those that were deleted from its shards, or that no reader would give from a new one."""
    keys: set[str] = set()
    for top, version, start in _above(folder, storage):
        # A revert undoes a deletion, but no purge.
        for purge in top.history.purges().values():
            if any(name.startswith(start) for name in purge.shards):
                keys.update(purge.keys)
        for edit in read_edits(version, top.fetch):
            if edit.kind == "delete":
                shards = {i: name for name, (places, _) in edit.places.items() for i in places}
                keys.update(
                    key
                    for i, key in enumerate(edit.keys)
                    if (shards[i].startswith(start) if i in shards else not edit.is_confined)
                )
    return keys


def _above(folder: Location, storage: Storage) -> Iterator[tuple[Folder, Version, str]]:
    """Each folder with versions, its latest, and the start of its names for this one's files."""
    inputs, file = Inputs([(folder / "").path], None, storage), (folder / "_").path
    for path, expected in versioned_folders(inputs, [file]).items():
        top = Folder(inputs, path)
        top.history.expect(expected)
        if latest := top.history.latest:
            start = names_in([file], path).get(0, "_").removesuffix("_")
            yield top, top.history.version(latest), start

"""`PurgeJob`: erases the deleted samples of a folder for good. It may be killed at any moment.

Before a shard is replaced, a note says what it will lack. When all are done, a record takes the
notes' place. What no version needs any more goes last. A token pair's new .idx and .keys wait
beside its note, and follow the .bin.
"""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, structs

from ultar_dataloader._core import IndexShape, RunOptions
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.token_pair import companions, is_pair
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.wording import counted, listed
from ultar_dataloader.versions import (
    excision,
    exports,
    leftovers,
    overlays,
    shards,
    signs,
    snapshot,
)
from ultar_dataloader.versions.draft import Draft
from ultar_dataloader.versions.edits import Edit, read_edit, read_edits
from ultar_dataloader.versions.envelope import Count
from ultar_dataloader.versions.folder import Advance, Folder, content_of, sha256_of
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import Content, File, Purge, PurgedShard, seal, unseal


class _Intent(Struct, frozen=True):
    """What a shard is about to become."""

    of: Content
    rows: list[Count]
    shape: IndexShape
    size: Count
    content: Content


class PurgeJob:
    """Making one plans it, and changes nothing."""

    def __init__(self, folder: Folder) -> None:
        self._folder, history = folder, folder.history
        if not history.latest:
            raise VersionError(
                f"{folder.label!r}: it has no versions, and so no deletions; name the folder that "
                "has .ultar, or first run `ultar-dataloader delete`"
            )
        self.version = version = history.version(history.latest)
        signs.check(folder, version.shard_names)
        rows: dict[str, set[int]] = defaultdict(set)
        self.keys: set[str] = set()
        earlier = history.purged_keys()
        for edit in (x for x in read_edits(version, folder.fetch) if x.kind == "delete"):
            self.keys.update(key for key in edit.keys if key not in earlier)
            for name, (places, numbers) in edit.places.items():
                rows[name].update(numbers)
                self.keys.update(edit.keys[place] for place in places)
        self._notes = dict(self._earlier_notes())
        self._replaced = {name for name, x in self._notes.items() if self._is_replaced(name, x)}
        rows |= {name: set(self._notes[name].rows) for name in self._replaced}
        self.rows = {name: sorted(rows[name]) for name in sorted(rows)}
        """What each shard is to lose."""
        self.overlays = dict(self._tainted_overlays()) if self.keys else {}
        """By name, the edits of any version that correct such samples, and those rows of theirs."""
        if packed := [name for name in self.rows if version.files[name].is_packed]:
            pack = f"pack {shlex.quote(folder.label)} OUT --version {version.number}"
            raise VersionError(
                f"{folder.label!r}: nothing is changed: rows cannot be cut out of a zip or a "
                f"gzipped tar: {listed(packed)}; `ultar-dataloader {pack}` writes plain tars "
                "without the deleted samples, and you can then remove this folder"
            )
        untouched = [x for x in version.shard_names if self.keys and x not in self._replaced]
        checked = self.rows.keys() - self._replaced
        self._indexed = shards.as_recorded(folder, version, untouched, checked=checked)

    def run(self, advance: Advance) -> Version | None:
        """Return the new version, if there was anything to erase."""
        folder, made = self._folder, None
        if self.keys:
            exports.clear(folder)
            files = {k: x for name in self.rows for k, x in self._excise(name, advance).items()}
            self._index_folders()
            try:
                folder.history.append(self._record(files))
            except FileExistsError:
                return PurgeJob(folder).run(advance)
            made = folder.history.version(self.version.number + 1)
        signs.update(folder)
        leftovers.erase(folder)
        for note in folder.purge_notes():
            note.remove()
        return made

    def _tainted_overlays(self) -> Iterator[tuple[str, tuple[Edit, set[int]]]]:
        """A row that lies in one of today's shards is known by its place, and others by key."""
        present = {x.identity: name for name, x in self.version.files.items() if x.facts}
        doomed = {name: set(rows) for name, rows in self.rows.items()}
        edits: dict[str, Edit | None] = {}
        for version in reversed(list(self._folder.history.versions())):
            for name in (x for x in version.edits if x not in edits):
                edits[name] = edit = self._overlay(version, name)
                if not edit:
                    continue
                dropped = {i for i, key in enumerate(edit.keys) if key in self.keys}
                for shard, (places, numbers) in edit.places.items():
                    if now := present.get(version.files[shard].identity):
                        pairs = zip(places, numbers, strict=True)
                        dropped -= {i for i, row in pairs if row not in doomed.get(now, ())}
                if dropped:
                    yield (
                        name,
                        (read_edit(version, name, self._folder.fetch, as_stored=True), dropped),
                    )

    def _overlay(self, version: Version, name: str) -> Edit | None:
        """A folder that was pulled lacks those of the versions that the store had freed."""
        if not (self._folder.root / name).exists():
            return None
        edit = read_edit(version, name, self._folder.fetch)
        return edit if edit.kind == "overlay" else None

    def _note_of(self, name: str) -> Location:
        return self._folder.purge_note(short_hash(os.fsencode(name)))

    def _staged(self, name: str) -> list[Location]:
        """Where a pair's new .idx and .keys wait."""
        note = self._note_of(name)
        return [note.at(path) for path in companions(note.path + b".bin")]

    def _earlier_notes(self) -> Iterator[tuple[str, _Intent]]:
        """What a killed run has written of the shards."""
        there = {note.path for note in self._folder.purge_notes()}
        for name in self.version.shard_names:
            if (location := self._note_of(name)).path in there:
                note = unseal("note", location.read(), _Intent, str(location))
                if note.of == self.version.files[name].content:
                    yield name, note

    def _is_replaced(self, name: str, note: _Intent) -> bool:
        """An object is not fetched for this: it has another size than before, or the same bytes."""
        now = self._folder.look_at(name)
        if now.size != note.size:
            return False
        return bool(now.content) or content_of(self._folder.root / name) == note.content

    def _excise(self, name: str, advance: Advance) -> dict[str, File]:
        """Return the shard's new files."""
        folder, file = self._folder, self.version.files[name]
        note = self._notes[name] if name in self._replaced else self._replace_shard(name, advance)
        others = self._replace_companions(name) if is_pair(name) else {}
        options = RunOptions("force", base=folder.top, keeps_manifests=True)
        run = shards.rescan(folder.inputs, folder.path(name), note.shape, options)
        refuse(run.failures())
        self._indexed[name] = shard = run.shards.at(0)
        folder.keep_index(shard.index_path, facts := (shard.row_count, shard.digest))
        now = folder.look_at(name)
        new = structs.replace(
            file,
            size=now.size,
            content=now.content or note.content,
            facts=facts,
            mtime_ns=now.mtime_ns,
            payload_digest=shard.payload_digest,
        )
        return {name: new, **others}

    def _replace_companions(self, name: str) -> dict[str, File]:
        """The .keys comes first: it refuses the old .idx, whose place would give other keys."""
        folder, files = self._folder, {}
        # A .bin that loses only empty documents counts as replaced as soon as it has a note.
        self._forget_rows(name)
        for own, staged in reversed(list(zip(companions(name), self._staged(name), strict=True))):
            with staged.fetched() as file:
                content = f"sha256:{sha256_of(file)}"
                (folder.root / own).write(file)
            now = folder.look_at(own)
            files[own] = structs.replace(now, content=now.content or content)
        return files

    def _replace_shard(self, name: str, advance: Advance) -> _Intent:
        folder, file, rows = self._folder, self.version.files[name], self.rows[name]
        shard, location = self._indexed[name], folder.root / name
        summary = folder.shard_set([shard]).lister().summary(0) or {}
        rules, checksums = tuple(summary.get("meta_rules", ())), bool(summary.get("checksums"))
        shape = file.shape._replace(meta_rules=rules, checksums=checksums)
        with location.replacing() as target:
            if is_pair(name):
                sha256 = excision.write_pair_without(
                    folder, shard, rows, target=target, staged=self._staged(name), advance=advance
                )
            else:
                with location.open() as source:
                    sha256 = excision.write_without(
                        folder, shard, shape, rows, source=source, target=target, advance=advance
                    )
            # A killed run may have removed the index, and a reader made a plain one.
            kept_shape = self._notes[name].shape if name in self._notes else shape
            note = _Intent(file.content, rows, kept_shape, target.tell(), f"sha256:{sha256}")
            self._note_of(name).write(seal("note", note))
            folder.locate(shard.index_path).remove()
            self._forget_rows(name)
        return note

    def _forget_rows(self, name: str) -> None:
        """No reader may find the new shard with the old one's rows."""
        folders = self._index_folders_of(name)
        index = folders[-1] + os.fsencode(os.path.basename(name)) + b".utix"
        for path in (index, *(above + b"ultar.manifest" for above in folders)):
            self._folder.locate(path).remove()

    def _index_folders_of(self, name: str) -> list[bytes]:
        top = os.path.join(self._folder.inputs.index_dir or self._folder.top, b"")
        parts = os.fsencode(name).split(b"/")[:-1]
        return [os.path.join(top, *parts[:count], b"") for count in range(len(parts) + 1)]

    def _index_folders(self) -> None:
        """Write the manifest and the key indexes anew."""
        folder, inputs = self._folder, self._folder.inputs
        top, *_ = self._index_folders_of("")
        for above in sorted({x for name in self.rows for x in self._index_folders_of(name)}):
            has_keys = folder.locate(above + b"ultar.keys").exists()
            if above == top or has_keys:
                path = folder.top + above.removeprefix(top)
                own = Inputs([path], inputs.index_dir and above, inputs.storage)
                if failure := own.run(RunOptions(keys=has_keys)).keys_failure:
                    raise failure

    def _record(self, new_files: dict[str, File]) -> bytes:
        folder, parent = self._folder, self.version
        own: dict[str, File] = {}
        edits: dict[str, list[str]] = {}
        for name, (edit, dropped) in self.overlays.items():
            clean, files = overlays.without_rows(edit, dropped, folder)
            new_name, own[new_name] = folder.keep(clean.encode(), "edit")
            own, edits[name] = own | files, [new_name, *files]
        old = {x for edit, _ in self.overlays.values() for x in edit.file_names}
        before = {
            name: PurgedShard(parent.files[name].content, facts[0], facts[1], rows)
            for name, rows in self.rows.items()
            if (facts := parent.files[name].facts)
        }
        purge = Purge(sorted(self.keys), before, edits, sorted(old - own.keys()))

        version = parent.after(purge, new_files | own)
        draft = Draft(folder, {**version.files, **own}, self._indexed, snapshot.list_files(folder))
        draft.take_edits(version)
        return draft.record(parent, f"purge {counted(len(self.keys), 'sample')}", purge)

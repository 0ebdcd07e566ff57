"""`Alternatives`: keeps apart the fields that have one new name, but need different decoders."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ultar_dataloader.decode.extensions import kind_of
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.view import Part, SlicedView, View

_MARK = "\x01"


class Alternatives:
    """A sample does not tell which field it has under a new name.

    So where that matters, the fields are read under tags, and `untagged` chooses as the engine
    would have: the first part's, and of those the first that was named.
    """

    def __init__(self, views: Sequence[View], is_by_extension: Callable[[str], bool]) -> None:
        shard_sets = [x for view in views for x, _ in view.parts if not x.is_sliced]
        names = {name for x in shard_sets for _, name in x.renames if is_by_extension(name)}
        kinds: dict[str, set[str]] = defaultdict(set)
        for field, name in (pair for x in shard_sets for pair in _sources(x, names)):
            kinds[name].add(kind_of(field) or kind_of(name))
        self.kinds = {name: min(own) for name, own in kinds.items() if len(own) == 1}
        """For each new name whose fields are all of one kind, that."""
        self._mixed = kinds.keys() - self.kinds.keys()
        self._tags: dict[str, tuple[int, str, str]] = {}
        """For each: its rank, the new name and the kind."""
        self.views = [self._tagged(view) for view in views] if self._mixed else None
        """Those to read in the place of the given ones, if any."""

    def untagged(self, sample: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the sample as the user knows it, and the kind of each field that had a tag."""
        tags = self._tags
        found = sorted(((tags[tag], tag) for tag in sample if tag in tags), reverse=True)
        winners = {name: tag for (_, name, _), tag in found}
        names = {tag: name for name, tag in winners.items()}
        plain = {
            names.get(x, x): value for x, value in sample.items() if x in names or x not in tags
        }
        return plain, {name: tags[tag][2] for name, tag in winners.items()}

    def _tagged(self, view: View) -> View:
        if isinstance(view, SlicedView):
            return view
        parts = []
        for shard_set, rows in view.parts:
            renames = dict(shard_set.renames)
            for field, name in _sources(shard_set, self._mixed):
                renames[field] = tag = f"{_MARK}{len(self._tags)}"
                self._tags[tag] = len(self._tags), name, kind_of(field) or kind_of(name)
            stored = shard_set.with_all_fields()
            stored = stored if shard_set.fields is None else stored.narrowed(shard_set.fields)
            parts.append(Part(stored.renamed(renames), rows))
        return View(parts, view.base_index)


def _sources(shard_set: ShardSet, names: set[str]) -> Iterator[tuple[str, str]]:
    """The fields that it may give under these names, each with that name, in their order."""
    if shard_set.attachment and shard_set.attachment.suffix:
        return
    renames = dict(shard_set.renames)
    read = None if shard_set.fields is None else {field.lower() for field in shard_set.fields}
    for field, name in [*renames.items(), *((x, x) for x in sorted(names) if x not in renames)]:
        if name in names and (read is None or field in read):
            yield field, name

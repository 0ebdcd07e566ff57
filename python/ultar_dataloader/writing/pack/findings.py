"""What a run of `pack` has to tell: each file that was not packed just as it is, by cause."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ultar_dataloader.tables import is_table_name


class Cause(NamedTuple):
    text: str
    is_failure: bool = False
    """The shards do not hold what the source does."""


def _omission(why: str, remedy: str) -> Cause:
    return Cause(f"not packed: {why}; {remedy}, or give --exclude", is_failure=True)


HIDDEN = Cause("not packed: hidden, or an operating system's litter")
DESCRIPTION = Cause("not packed: no sample, but a description such as a README")
SPECIAL = Cause("not packed: a device, pipe or socket")
LOOP = Cause("not followed: a link to a folder above it")
OWN_OUTPUT = Cause("not packed: it is OUT")
DELETED = Cause("not packed: a sample with that key was deleted from OUT")
FOLLOWED = Cause("packed through a symbolic link")
DOTS = Cause("with several dots, where the key ends at the first; see --dots-in-keys")
RESPELLED = Cause("packed without the leading slash, or with slashes for backslashes")
GUESSED = Cause("named in a zip without an encoding, and read as CP437; see --zip-encoding")
SUPERSEDED = Cause("twice in one tar, where the last counts")
TWIN = Cause("found twice with the same bytes, and packed once")
UNENDED = Cause("without an end marker, so perhaps cut between two members")
RECORDS = Cause("packed whole, as one sample; --records makes a sample of each record")
NESTED = Cause("in a folder below that of its class")

NO_FIELD = _omission("the name has no extension to be its field", "give it one")
ARCHIVED_LINK = _omission("a link to no earlier file of its archive", "unpack that first")
NO_RECORDS = _omission("its name does not say that it has records", "rename it, as to .jsonl")
NO_CLASS = _omission("in no class's folder", "move it into one")
VERSIONED = _omission("it has deleted samples or corrections", "leave out --keep-archives")
NOT_UNPACKED = _omission("such archives are not read", "unpack it, give --keep-archives")
UNREADABLE = Cause("not packed, nor the rest of its sample: it cannot be read; run again", True)
OUTSIDE = _omission("the name has '..'", "unpack the archive and rename it")
CASE_CLASH = _omission("the sample's fields differ only in case", "rename one")
OWN_LABEL = _omission("the sample has a cls of its own, and so two labels", "remove it")

_ANEW = "so nothing is packed; pack into a new folder"
CHANGED = Cause(f"changed since packing, {_ANEW}, or correct it with `commit --overlay`", True)
LATE = Cause(f"new to a packed sample, {_ANEW}, or add it with `commit --overlay`", True)
VANISHED = Cause(f"no longer in SRC, {_ANEW}, `delete` the sample, or give --append", True)

_DESCRIPTION = re.compile(
    rb"(?i)(^|/)((readme|licen[sc]e|copying|notice|authors|citation|changelog)(-\w+)?(\.(txt|rst|cff))?"
    rb"|[^/]*(\.md|_stats\.json)|(md5|sha\d*)sums(\.txt)?|_(success|(common_)?metadata)"
    rb"|(dataset_(infos?|dict)|state)\.json)\Z"
)


def record_tables(names: Iterable[bytes]) -> set[bytes]:
    """Those of a folder's files that hold records."""
    tables = {x for x in names if is_table_name(os.fsdecode(x)) and not is_description(x)}
    tables = {x for x in tables if not x.lower().endswith(b".txt")}
    # Beside other tables, a plain .json file may only describe them.
    return {x for x in tables if not x.lower().endswith(b".json")} or tables


def is_description(name: bytes) -> bool:
    return _DESCRIPTION.search(name) is not None


class Findings:
    def __init__(self, excluded: Iterable[str] = ()) -> None:
        self.names: defaultdict[Cause, list[bytes]] = defaultdict(list)
        self._patterns = [b"*/%b/*" % os.fsencode(x).strip(b"/") for x in excluded]

    def add(self, cause: Cause, name: bytes) -> None:
        self.names[cause].append(name)

    def add_stray(self, cause: Cause, name: bytes, label: bytes) -> None:
        """For a file that cannot be a sample. Nobody meant a description to be one."""
        self.add(DESCRIPTION if is_description(name) else cause, label)

    def excludes(self, name: bytes) -> bool:
        """Whether the user has left out this name within the source, or a folder of it."""
        return any(fnmatch.fnmatchcase(b"/%b/" % name, pattern) for pattern in self._patterns)

    @property
    def has_failures(self) -> bool:
        return any(cause.is_failure for cause in self.names)

    @property
    def has_differences(self) -> bool:
        """New samples may then be old ones under other keys, so none must be added."""
        return not self.names.keys().isdisjoint([CHANGED, LATE, VANISHED])

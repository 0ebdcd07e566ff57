"""What a run of `pack` has to tell: each file that was not packed just as it is, by cause."""

from collections import defaultdict
from typing import NamedTuple


class Cause(NamedTuple):
    text: str
    is_failure: bool = False
    """Data that was surely meant to be packed is missing."""


HIDDEN = Cause("not packed: hidden, or an operating system's litter")
NO_FIELD = Cause("not packed: the name has no extension to be its field; give it one")
SPECIAL = Cause("not packed: a device, pipe or socket")
LOOP = Cause("not followed: a link to a folder above it")
OWN_OUTPUT = Cause("not packed: it is OUT")
ARCHIVED_LINK = Cause("not packed: a link to no earlier file of its archive; unpack that first")
NO_RECORDS = Cause("not packed: its name is not that of JSON Lines, Parquet, Arrow or CSV")
NO_CLASS = Cause("not packed: in no class's folder; move it into one")
VERSIONED = Cause("packed whole as a file, with its deleted samples and without its corrections")
CHANGED = Cause("changed since packing, and left as packed; correct with `commit --overlay`")
LATE = Cause("not packed: a new member of a packed sample; add it with `commit --overlay`")
VANISHED = Cause("no longer in SRC, and left as packed; remove samples with `delete`")
FOLLOWED = Cause("packed through a symbolic link")
DOTS = Cause("with several dots, where the key ends at the first; see --dots-in-keys")
RESPELLED = Cause("packed without the leading slash, or with slashes for backslashes")
GUESSED = Cause("named in a zip without an encoding, and read as CP437; see --zip-encoding")
SUPERSEDED = Cause("twice in one tar, where the last counts")
TWIN = Cause("found twice with the same bytes, and packed once")
UNENDED = Cause("without an end marker, so perhaps cut between two members")
NOT_UNPACKED = Cause("packed as a file, because such archives are not read; unpack it first")
RECORDS = Cause("packed whole, as one sample; --records makes a sample of each record")
NESTED = Cause("in a folder below that of its class")
UNREADABLE = Cause("not packed, nor the rest of its sample: it cannot be read; run again", True)
OUTSIDE = Cause("not packed: the name has '..'; unpack the archive and rename it", True)
CASE_CLASH = Cause("not packed: the sample's fields differ only in case; rename one", True)
OWN_LABEL = Cause("not packed: the sample has a cls of its own, and so two labels", True)


class Findings:
    def __init__(self) -> None:
        self.names: defaultdict[Cause, list[bytes]] = defaultdict(list)

    def add(self, cause: Cause, name: bytes) -> None:
        self.names[cause].append(name)

    @property
    def has_failures(self) -> bool:
        return any(cause.is_failure for cause in self.names)

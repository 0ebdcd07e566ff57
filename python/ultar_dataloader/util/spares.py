"""Bounds the readers that idle datasets keep, for the whole process.

A reader holds two descriptors and some threads. Its files need no care here: the engine closes
idle ones as soon as any reader needs the room.
"""

import contextlib
import resource
import weakref
from collections import deque
from collections.abc import Callable

_COUNT_MAX = 512
_LIMIT_SHARE = 16
"""So the readers take an eighth of `ulimit -n`, out of the half that is Ultar's."""

_releases: "deque[weakref.WeakMethod[Callable[[], None]]]" = deque()


def note_new_reader(release: Callable[[], None]) -> None:
    """Once enough others have been made, this method is called to let go of its object's."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _releases.append(weakref.WeakMethod(release))
    while len(_releases) > max(2, min(limit // _LIMIT_SHARE, _COUNT_MAX)):
        # Other threads may have emptied it meanwhile.
        with contextlib.suppress(IndexError):
            if oldest := _releases.popleft()():
                oldest()

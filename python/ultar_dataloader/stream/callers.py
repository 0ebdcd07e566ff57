"""Who is calling. Frameworks wrap a loader without telling it, and only the stack shows that."""

import inspect
from collections.abc import Iterator
from types import FrameType


def frames() -> Iterator[FrameType]:
    """This thread's, from the innermost. A forked worker still has those of its parent."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def find(*names: str) -> FrameType | None:
    """The innermost caller whose name, as `module:Class.function`, contains one of these."""
    for frame in frames():
        caller = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}"
        if any(name in caller for name in names):
            return frame
    return None

"""Turns an excerpt, and the span that a decoder wants of it, into a span of the recording."""

import math
from typing import Any

from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.facts import facts_of
from ultar_dataloader.decode.source import Source
from ultar_dataloader.decode.span import Span
from ultar_dataloader.views.attached import Excerpt


def opened(payload: Any) -> tuple[Source, Span]:
    """The recording, and the part of it that the payload stands for."""
    if isinstance(payload, Excerpt):
        return Source(payload.recording), Span.of(payload.start, payload.seconds)
    return Source(payload), Span()


def within(bounds: Span, span: Span, source: Source) -> Span:
    """`span` counts from the start of `bounds`, and does not pass their end."""
    if bounds.is_whole:
        return span
    first, length = float(bounds.start), bounds.seconds or math.inf
    if isinstance(span.start, str) and not bounds.seconds:
        length = facts_of(source, exif=False).seconds - first
    start = span.start_within(length)
    require_inside(bounds, start)
    seconds = min(span.seconds or math.inf, (bounds.seconds or math.inf) - start)
    return Span(first + start, None if seconds == math.inf else seconds)


def require_inside(bounds: Span, time: float) -> None:
    if bounds.seconds and time >= bounds.seconds:
        raise refusal(f"the excerpt lasts {bounds.seconds:g} s, so it has nothing at {time:g} s")

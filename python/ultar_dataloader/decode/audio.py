"""`Audio`: sound of any common kind, as float32."""

from typing import Any

from ultar_dataloader.decode import excerpts, packet_sound, plain_sound, sound
from ultar_dataloader.decode.decoder import Decoder, Payload
from ultar_dataloader.decode.sound_header import header_of
from ultar_dataloader.decode.span import Span, Start
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.util.extras import imported
from ultar_dataloader.views.attached import Excerpt


class Audio(Decoder):
    """Gives sound as float32, from -1 to 1. The format is told by the bytes.

    An encoder's padding is left out, if the file says how long it is. A file with fewer samples
    than its header says is refused. The fields of a row share a random start.

    Args:
        rate: Resample to this many samples a second. Without it, the result is a pair of the
            samples and their own rate.
        mono: Give the mean of the channels. Otherwise the array is channel by sample.
        start, seconds: Decode only this span, or as much of it as there is. `start` is seconds,
            `"random"` or `"center"`. A call can give these two as well.
    """

    def __init__(
        self,
        rate: int | None = None,
        *,
        mono: bool = True,
        start: Start = 0,
        seconds: float | None = None,
    ) -> None:
        self._rate = None if rate is None else whole("rate", rate, least=1, most=2**20)
        self._is_mono, self._span = mono, Span.of(start, seconds)
        self.takes_file = not self._span.is_whole
        for module in ("av", "soxr"):
            imported(module, extra="decode")

    def __call__(
        self,
        payload: Payload | Excerpt,
        /,
        *,
        start: Start | None = None,
        seconds: float | None = None,
    ) -> Any:
        source, bounds = excerpts.opened(payload)
        span, found = excerpts.within(bounds, self._span.overruled(start, seconds), source), None
        if header := header_of(source):
            span = Span(first := span.start_within(header.sample_count / header.rate), span.seconds)
            found = plain_sound.read(source, header, first, span.seconds)
        found = found or packet_sound.read(source, span, self._rate)
        samples = sound.finished(found, self._rate or found.rate, is_mono=self._is_mono)
        return samples if self._rate else (samples, found.rate)

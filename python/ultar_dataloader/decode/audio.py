"""`Audio`: sound of any common kind, as float32."""

import itertools
from typing import Any

from ultar_dataloader.decode import media
from ultar_dataloader.decode.decoder import Decoder, Payload, refusal
from ultar_dataloader.util.arguments import whole

SAMPLES_MAX = 2**30
"""Over all channels: three hours of stereo at 48 kHz. Silence of any length takes few bytes."""


class Audio(Decoder):
    """Gives sound as float32, from -1 to 1. The format is told by the bytes.

    Args:
        rate: Resample to this many samples a second. Without it, the result is a pair of the
            samples and their own rate.
        mono: Give the mean of the channels. Otherwise the array is channel by sample.
    """

    def __init__(self, rate: int | None = None, *, mono: bool = True) -> None:
        self._rate = None if rate is None else whole("rate", rate, least=1, most=2**20)
        self._is_mono = mono
        media.library()

    def __call__(self, payload: Payload, /) -> Any:
        import numpy as np

        with media.first_stream(payload, "audio") as stream:
            resampler = media.library().AudioResampler("flt", rate=self._rate)
            rate, channel_count = stream.rate, stream.channels
            pieces, count = [np.empty(0, np.float32)], 0
            for decoded in itertools.chain(stream.container.decode(stream), [None]):
                for frame in resampler.resample(decoded):
                    rate, channel_count = frame.rate, frame.layout.nb_channels
                    own_count = frame.samples * channel_count
                    pieces.append(np.frombuffer(frame.planes[0], np.float32, own_count))
                    count += own_count
                if count > SAMPLES_MAX:
                    raise refusal(f"it has more than the limit of {SAMPLES_MAX:,} samples")
        if not channel_count:
            raise refusal("it has no audio that FFmpeg can decode")
        channels = np.concatenate(pieces).reshape(-1, channel_count).T
        samples = sum(channels) / channel_count if self._is_mono else channels.copy()
        return samples if self._rate else (samples, rate)

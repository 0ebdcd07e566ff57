"""`Sound`: decoded samples, and the steps from them to what the user has asked for."""

from typing import Any, NamedTuple

from ultar_dataloader.decode.decoder import refusal

SAMPLES_MAX = 2**30
"""Over all channels: three hours of stereo at 48 kHz. Silence of any length takes few bytes."""


class Sound(NamedTuple):
    channels: Any
    """Channel by sample, as numbers of any type over their whole range."""
    rate: int


def of_frame(frame: Any) -> Sound | None:
    import numpy as np

    if frame is None:
        return None
    count = frame.layout.nb_channels
    if count == 1 and frame.format.name == "fltp":  # This saves the commonest case a copy.
        return Sound(np.frombuffer(frame.planes[0], np.float32, frame.samples)[None], frame.rate)
    array = frame.to_ndarray()
    return Sound(array if frame.format.is_planar else array.reshape(-1, count).T, frame.rate)


def require_few_samples(count: float) -> None:
    if count > SAMPLES_MAX:
        raise refusal(f"it has {count:,.0f} samples, and the limit is {SAMPLES_MAX:,}")


def require_start(start: float, seconds: float) -> None:
    if start and start >= seconds:
        raise refusal(f"it has no sound at {start:.2f} s, as it lasts {seconds:.2f}")


def require_count(count: int, declared_count: int) -> None:
    if count < declared_count:
        raise refusal(f"it is cut short or damaged: it has {count:,} of {declared_count:,} samples")


def finished(sound: Sound, rate: int, *, is_mono: bool) -> Any:
    """As float32 at that rate."""
    import numpy as np

    channels = _floats(sound.channels, is_mono=is_mono)
    if rate != sound.rate:
        import soxr

        require_few_samples(channels.size * rate / sound.rate)
        channels = soxr.resample(channels.T, sound.rate, rate).T
    return np.require(channels[0] if is_mono else channels, requirements=["C", "W"])


def joined(sounds: list[Sound]) -> Sound:
    """At the highest of their rates, and with the most of their channels."""
    import numpy as np

    if len(sounds) == 1:
        return sounds[0]
    rate, count = max(x.rate for x in sounds), max(len(x.channels) for x in sounds)
    require_few_samples(sum(count * rate * x.channels.shape[1] / x.rate for x in sounds))
    pieces = (finished(x, rate, is_mono=len(x.channels) != count) for x in sounds)
    return Sound(np.hstack([np.broadcast_to(x, (count, x.shape[-1])) for x in pieces]), rate)


def _floats(channels: Any, *, is_mono: bool) -> Any:
    import numpy as np

    kind, scale = channels.dtype.kind, np.float32(1)
    if kind != "f":
        scale /= 2 ** (8 * channels.itemsize - 1)
    if is_mono and len(channels) > 1:
        total = channels[0].astype(np.float32)
        for channel in channels[1:]:
            total += channel
        channels, scale = total[None], scale / len(channels)
    floats = channels if scale == 1 else np.multiply(channels, scale, dtype=np.float32)
    return (floats - 1 if kind == "u" else floats).astype(np.float32, copy=False)

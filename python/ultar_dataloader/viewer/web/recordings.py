"""`Preview`: frames or a waveform of what a browser cannot play, and whose fault that is."""

from typing import IO, NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from ultar_dataloader.decode import Audio, Frames, media
from ultar_dataloader.decode.source import Source
from ultar_dataloader.errors import DecodeError

_WHOLE_SOUND_BYTES_MAX = 1 << 24
_OPENING_SECONDS = 120
_WAVE_WIDTH, _WAVE_HEIGHT = 768, 256


class Preview(NamedTuple):
    note: str
    picture: Pillow.Image | None = None
    is_damaged: bool = False


def preview(file: IO[bytes], size: int, *, is_audible: bool = False) -> Preview:
    """`is_audible` says that the browser plays its sound, but has no picture."""
    try:
        codecs = _codecs(file)
        if not codecs:
            return Preview("It has neither sound nor video.", is_damaged=True)
        kind = "video" if "video" in codecs else "audio"
        if not codecs[kind]:
            return Preview(
                f"Neither this browser nor FFmpeg has the codec of its {kind}. "
                "That is no sign of damage."
            )
        picture, what = _frames(file) if kind == "video" else _waveform(file, size)
    except ImportError:
        return Preview(
            "This browser cannot play it. To see frames or a waveform, and whether it is damaged: "
            "pip install 'ultar-dataloader[decode]'"
        )
    except DecodeError as error:
        return Preview(f"It seems damaged: {error}.", is_damaged=True)
    if is_audible and kind == "audio":
        return Preview(f"It has sound and no video. {what}", picture)
    return Preview(
        f"No damage was found. This browser lacks its format or its codec ({codecs[kind]}). {what}",
        picture,
    )


def _codecs(file: IO[bytes]) -> dict[str, str]:
    """For each kind of stream that it has. One that FFmpeg cannot decode has no name."""
    cover = media.library().stream.Disposition.attached_pic
    with media.opened(Source(file), "sound or video") as container:
        return {
            x.type: x.codec_context.codec.canonical_name if x.codec_context else ""
            for x in reversed(list(container.streams))
            if x.type in ("audio", "video") and not x.disposition & cover
        }


def _frames(file: IO[bytes]) -> tuple[Pillow.Image, str]:
    found = Frames(4, short_side=240)(file)
    sheet = np.vstack([np.hstack(list(pair)) for pair in np.split(found["frames"], 2)])
    (picture := Pillow.fromarray(sheet)).thumbnail((2048, 2048))
    times = ", ".join(f"{time:.1f}" for time in found["times"])
    return picture, f"These are its frames at {times} s."


def _waveform(file: IO[bytes], size: int) -> tuple[Pillow.Image, str]:
    is_whole = size <= _WHOLE_SOUND_BYTES_MAX
    # The mean of two channels can be silence.
    channels, rate = Audio(mono=False, seconds=None if is_whole else _OPENING_SECONDS)(file)
    channels = np.nan_to_num(channels).clip(-1, 1)
    peak, middle = float(np.abs(channels).max(initial=0)), _WAVE_HEIGHT / 2
    picture = Pillow.new("RGB", (_WAVE_WIDTH, _WAVE_HEIGHT), "#eceef2")
    pen, scale = ImageDraw.Draw(picture), 0.9 * middle / (peak or 1)
    for x, part in enumerate(np.array_split(channels, _WAVE_WIDTH, axis=1)):
        top, bottom = (
            middle - scale * float(y) for y in (part.max(initial=0), part.min(initial=0))
        )
        pen.line((x, top, x, bottom), "#2059b8")
    span = f"its {'' if is_whole else 'first '}{channels.shape[1] / rate:.1f} s"
    return picture, f"This is the waveform of {span}, which peaks at {peak:.2g}."

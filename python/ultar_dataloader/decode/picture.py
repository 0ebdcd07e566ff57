"""`Picture`: a picture of any common format, as Pillow opens it."""

import functools
import io
from typing import IO, Any

from ultar_dataloader.decode import jpeg, media, png
from ultar_dataloader.decode.box import PIXELS_MAX, Stored, nearest, placed, require_few_pixels
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.source import Source
from ultar_dataloader.util.extras import imported

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
"""Of Pillow's others, some start programs."""

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_BITS, _TIFF_ORIENTATION = 258, 274

_PNG_TAIL_BYTES = 2**14

_UNDOING = {6: 8, 8: 6}
"""Each other orientation undoes itself."""


def opened(file: IO[bytes]) -> Any:
    """Pillow's picture, of which only the header has been read; or None if it is none."""
    from PIL import Image, UnidentifiedImageError

    Image.init()
    head = file.read(64)
    file.seek(0)
    try:
        if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head:
            picture = imported("pillow_heif", extra="decode").HeifImageFile(file)
        else:
            picture = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except (UnidentifiedImageError, ValueError):
        if not head.startswith(png.MARK):
            return None
        file.seek(0)
        whole = file.read()
        if (bare := png.bare(whole)) == whole:
            raise refusal("the PNG's header is damaged or cut short") from None
        return opened(io.BytesIO(bare))
    except (OSError, SyntaxError, EOFError, RuntimeError) as error:
        if getattr(error, "errno", None):
            raise
        raise refusal(f"the picture's header is damaged or cut short: {error}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise refusal(f"it has too many pixels; the limit is {PIXELS_MAX:,}") from None
    require_few_pixels(height=picture.height, width=picture.width)
    return picture


def header_of(source: Source, *, exif: bool) -> tuple[Stored, int] | None:
    """What `Picture` would have, and the count of its channels; for which little is decoded."""
    from PIL import Image

    if (picture := opened(source.file())) is None:
        return None
    read_exif = picture.getexif
    if picture.format == "PNG":
        # Its own would decode the picture, to get at what follows the pixels.
        tail = source.read(max(0, source.size - _PNG_TAIL_BYTES), _PNG_TAIL_BYTES)
        if not any(mark in tail for mark in (b"eXIf", b"Raw profile", b"tiff:Orientation")):
            read_exif = functools.partial(Image.Image.getexif, picture)
    # Pillow gives a TIFF's size as it is shown.
    orientation = jpeg.orientation_in(read_exif) if exif != (picture.format == "TIFF") else 1
    return Stored(picture.height, picture.width, orientation), len(picture.getbands())


class Picture:
    """It is decoded at once."""

    def __init__(self, payload: bytes, *, exif: bool) -> None:
        self._payload = payload
        if (picture := opened(io.BytesIO(payload))) is None:
            start = bytes(payload[:12])
            raise refusal(f"it is no picture of a known format, and starts with {start!r}")
        self._tiff_orientation = 1
        if picture.format == "TIFF":
            self._tiff_orientation = picture.tag_v2.get(_TIFF_ORIENTATION, 1)
        try:
            self._picture = _loaded_png(picture, payload) if picture.format == "PNG" else picture
            self._picture.load()
        except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
            raise refusal(f"the {picture.format} is damaged or cut short: {error}") from error
        # Pillow turns a TIFF as it loads it, and a PNG's EXIF may follow its pixels.
        undoing = _UNDOING.get(self._tiff_orientation, self._tiff_orientation)
        orientation = jpeg.orientation_in(self._picture.getexif) if exif else undoing
        self.stored = Stored(self._picture.height, self._picture.width, orientation)

    @property
    def is_deep(self) -> bool:
        """Whether it has floats, or more than 8 bits in a channel."""
        return self._picture.mode[0] in "IF" or self._has_deep_colours

    @property
    def is_grey(self) -> bool:
        """Whether it has one channel of 8 bits, and no palette."""
        return bool(self._picture.mode == "L")

    def alpha(self) -> Any:
        """As uint8, turned as the picture is shown; or None if it has none."""
        import numpy as np

        if not self._picture.has_transparency_data:
            return None
        alpha = np.asarray(self._picture.convert("RGBA").getchannel("A"))
        height, width = size = self.stored.shown_size
        return nearest(alpha, placed(self.stored, (0, width), (0, height), size))

    def rgb(self) -> Any:
        import numpy as np
        from PIL import Image

        picture = self._picture
        if picture.mode == "F":
            values = np.asarray(picture)
            if not ((values >= 0) & (values <= 1)).all():
                raise refusal(
                    "its floats are not all from 0 to 1, so nothing says how bright they are; "
                    "decode.Mask and decode=True keep them as they are"
                )
            picture = Image.fromarray((values * 255).round().astype(np.uint8))
        elif picture.mode.startswith("I"):  # Pillow would clip 16 bits of grey, and not scale them.
            picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
        picture.info.pop("transparency", None)
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))

    def values(self) -> Any:
        """As they are stored: in their own type and channels, and a palette's as numbers."""
        import numpy as np

        if self._has_deep_colours:
            return self._deep_colours()
        values = np.asarray(self._picture)
        if values.dtype == bool:
            return (values != 0).astype(np.uint8)
        is_short = self._picture.format == "PPM" and self._picture.mode == "I"
        return values.astype(np.uint16 if is_short else values.dtype.newbyteorder("="), copy=False)

    @property
    def _has_deep_colours(self) -> bool:
        """Of those, Pillow keeps only the upper 8 bits."""
        picture = self._picture
        if picture.mode not in ("RGB", "RGBA"):
            return False
        if picture.format == "TIFF":
            return bool(picture.tag_v2.get(_TIFF_BITS, (8,))[0] == 16)
        return picture.format == "PNG" and png.bits_of(self._payload) == 16

    def _deep_colours(self) -> Any:
        av = media.library()
        context = av.CodecContext.create(self._picture.format.lower(), "r")
        context.thread_count = 1
        frame = (context.decode(av.Packet(self._payload)) + context.decode(None))[0]
        values = frame.to_ndarray(format="rgb48le" if self._picture.mode == "RGB" else "rgba64le")
        stored = Stored(frame.height, frame.width, self._tiff_orientation)
        height, width = size = stored.shown_size
        return nearest(values, placed(stored, (0, width), (0, height), size))


def _loaded_png(picture: Any, payload: bytes) -> Any:
    png.require_end(payload)
    try:
        picture.load()
    except (ValueError, SyntaxError):  # A text or a profile may follow the pixels too.
        picture = opened(io.BytesIO(png.bare(payload)))
    last_row = picture.crop((0, picture.height - 1, picture.width, picture.height))
    if png.is_interlaced(payload) or not last_row.tobytes().strip(b"\0"):
        png.require_all_pixels(payload)
    return picture

"""Answers with a payload's bytes, or with a small picture of it. Neither can run as a page."""

import html
import io
import re
import textwrap
from collections.abc import Iterator
from typing import IO
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from ultar_dataloader.decode import Image, jpeg
from ultar_dataloader.decode.extensions import IMAGES
from ultar_dataloader.util.wording import printable

_TYPES = {
    **{x: f"image/{x}" for x in ("avif", "bmp", "gif", "jpeg", "png", "webp")},
    **{x: f"audio/{x}" for x in ("aac", "flac", "ogg", "wav")},
    **{x: f"video/{x}" for x in ("mp4", "webm")},
    **dict.fromkeys(("jpg", "jfif"), "image/jpeg"),
    **dict.fromkeys(("oga", "opus"), "audio/ogg"),
    **dict.fromkeys(("m4v", "mov"), "video/mp4"),
    "m4a": "audio/mp4",
    "mp3": "audio/mpeg",
    "mkv": "video/webm",
    "ogv": "video/ogg",
}
"""The only ones that a browser is asked to show. SVG and HTML are not among them."""

_INERT = {"Content-Security-Policy": "sandbox; default-src 'none'"}

_PIECE_BYTES = 1 << 20
_PICTURE_BYTES_MAX = 1 << 28


def kind_of(field: str) -> str:
    extension = field.rpartition(".")[2]
    return "image" if extension in IMAGES else _TYPES.get(extension, "bytes").partition("/")[0]


def payload(file: IO[bytes], size: int, *, name: bytes, wanted: str, is_download: bool) -> Response:
    """`wanted` is the request's `Range`."""
    media_type = _TYPES.get(name.rpartition(b".")[2].lower().decode(errors="replace"))
    manner = "inline" if media_type and not is_download else "attachment"
    file_name = quote(printable(name.rpartition(b"/")[2]), safe="")
    headers = _INERT | {"Content-Disposition": f"{manner}; filename*=UTF-8''{file_name}"}
    start, stop, status = 0, size, 200
    found = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", wanted)
    if found and any(found.groups()):
        first, last = found.groups()
        start = int(first) if first else max(0, size - int(last))
        stop = min(size, int(last) + 1) if first and last else size
        if start >= stop:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
    headers |= {"Accept-Ranges": "bytes", "Content-Length": str(stop - start)}
    file.seek(start)
    # A damaged member must fail before the answer has begun.
    opening = file.read(min(stop - start, _PIECE_BYTES))

    def pieces() -> Iterator[bytes]:
        yield opening
        while piece := file.read(min(stop - file.tell(), _PIECE_BYTES)):
            yield piece

    return StreamingResponse(pieces(), status, headers, media_type or "application/octet-stream")


def picture(file: IO[bytes], size: int, *, side: int) -> Response:
    """A picture that cannot be shown gives one of the reason."""
    from PIL import Image as Pillow

    if size > _PICTURE_BYTES_MAX:
        return _notice("it is too large to show; download it")
    try:
        data, shape = file.read(), None
        if (header := jpeg.header_of(data)) and (scale := side / max(header.stored[:2])) < 1:
            # Decoding at a smaller size is several times quicker.
            height, width = (max(1, round(x * scale)) for x in header.stored.shown_size)
            shape = height, width
        small = Pillow.fromarray(Image(shape)(data))
    except Exception as error:
        # Codecs have errors of their own.
        return _notice(str(getattr(error, "cause", "") or error))
    small.thumbnail((side, side))
    small.save(encoded := io.BytesIO(), "JPEG", quality=88)
    return Response(encoded.getvalue(), headers=_INERT, media_type="image/jpeg")


def _notice(text: str) -> Response:
    lines = textwrap.wrap(printable(f"Not shown: {text}"), 26, max_lines=9)
    spans = "".join(f'<tspan x="12" dy="20">{html.escape(line)}</tspan>' for line in lines)
    return Response(
        '<svg xmlns="http://www.w3.org/2000/svg" width="240" height="200" viewBox="0 0 240 200">'
        f'<text y="6" font-family="sans-serif" font-size="15" fill="#d1493f">{spans}</text></svg>',
        headers=_INERT,
        media_type="image/svg+xml",
    )
